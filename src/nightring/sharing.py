"""Letting colleagues use what nightring writes, whatever the writer's umask.

A folder's own mode says whether it is shared. It is if its group may write in it, or if it has the
setgid bit. What is made in such a folder gets its group and that group's rights. Anywhere else the
umask decides, as it does for any program.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

_PRIVATE_SUFFIX = ".pkl"  # a user's functions, arguments and results
_PASSED_ON = stat.S_IRWXG | stat.S_ISGID | stat.S_ISVTX


def is_shared(folder: Path) -> bool:
    try:
        mode = folder.stat().st_mode
    except OSError:
        return False
    is_like_tmp = mode & stat.S_IWOTH and mode & stat.S_ISVTX  # its group means nothing
    return bool(mode & stat.S_ISGID or (mode & stat.S_IWGRP and not is_like_tmp))


def share(path: Path) -> None:
    """Give a new file or folder the group's rights of the folder that it is in, if it is shared."""
    if not is_shared(path.parent):
        return
    # Without the folder's group, the rights would go to the wrong people. So a failure stops both.
    with suppress(OSError):
        folder, own = path.parent.stat(), path.lstat()
        if stat.S_ISLNK(own.st_mode):
            return
        if own.st_gid != folder.st_gid:
            os.chown(path, -1, folder.st_gid)
        if stat.S_ISDIR(own.st_mode):
            rights = folder.st_mode & _PASSED_ON
        elif folder.st_mode & stat.S_ISVTX:  # there, each file is its owner's alone to change
            rights = folder.st_mode & stat.S_IRGRP
        else:
            rights = folder.st_mode & (stat.S_IRGRP | stat.S_IWGRP)
        if rights & ~own.st_mode:
            path.chmod(stat.S_IMODE(own.st_mode) | rights)


def share_all(top: Path) -> None:
    """For a folder that other programs have written in. Pickles are left as they are."""
    if not is_shared(top):
        return
    for folder, folders, names in os.walk(top):
        for name in (*folders, *names):
            if not name.endswith(_PRIVATE_SUFFIX):
                share(Path(folder, name))


def make_folder(folder: Path) -> None:
    """With any that are missing above it. One that is there already keeps its mode."""
    if folder.is_dir():
        return
    if not os.path.lexists(folder.parent):
        make_folder(folder.parent)
    try:
        folder.mkdir()
    except FileExistsError:
        if not folder.is_dir():
            raise
    else:
        share(folder)
