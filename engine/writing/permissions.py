"""Keeps the permissions of a file that is replaced."""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode of `old`, and its group and owner as far as this user may."""
    before, now = old.stat(), new.stat()
    if before.st_mode != now.st_mode:  # Some network drives refuse every chmod.
        shutil.copymode(old, new)
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
