"""A copy of the project, as a fresh clone would have it."""

import shutil
from pathlib import Path

ROOT = Path(__file__).parent.parent


def copy_of_checkout(target):
    def ignored(folder, names):
        made = ("runs", "build", "dist", "tests") if Path(folder) == ROOT else ()
        return shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", *made)(folder, names)

    return shutil.copytree(ROOT, target, symlinks=True, ignore=ignored)
