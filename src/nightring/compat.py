"""What Python 3.10 lacks. Only there are the two stand-in libraries installed."""

import sys

if sys.version_info >= (3, 11):
    import re  # with possessive quantifiers, which keep a match linear in its line's length

    import tomllib
else:
    import regex as re
    import tomli as tomllib

__all__ = ["python_module", "re", "tomllib"]


def python_module(name: str) -> list[str]:
    """The command that runs a module, where no file of the working folder can shadow it."""
    if sys.version_info >= (3, 11):
        return [sys.executable, "-P", "-m", name]
    run = f"import sys; del sys.path[0]; import runpy; runpy.run_module({name!r}, None, '__main__')"
    return [sys.executable, "-c", run]
