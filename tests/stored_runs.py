"""What release 1361923 stored on the scale model: see stored/format-1-history."""

import shutil
from pathlib import Path

HISTORY = Path(__file__).parent / "stored/format-1-history"
MADE_IN = "/tmp/nightring-fixtures"


def unpack(target, top=MADE_IN):
    """A copy, whose files name `top` for the folder that they were made in.

    The two must be of one length, as the queued job's pickle holds that name too.
    """
    assert len(str(top)) == len(MADE_IN)
    shutil.copytree(HISTORY, target, dirs_exist_ok=True)
    old, new = (Path(folder).name.encode() for folder in (MADE_IN, top))
    for path in filter(Path.is_file, Path(target).rglob("*")):
        path.write_bytes(path.read_bytes().replace(old, new))
    return Path(target)
