"""Tells a file that a cached model lacks from one that was not downloaded.

Recent versions of the Hub's client keep each revision's list of files in CACHE/models--ORG--NAME/trees/COMMIT.json.
"""

import json
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from .hub_cache import enclosing_snapshot


def may_be_left_on_the_hub(folder: Path, patterns: Iterable[str]) -> bool:
    """Return whether `folder` is in the Hub cache, and the repository may have a matching file that the cache lacks."""
    if not (snapshot := enclosing_snapshot(folder)):
        return False
    try:
        listing = json.loads((snapshot.folder.parents[1] / "trees" / f"{snapshot.commit}.json").read_bytes())
        paths = [snapshot.folder / name for name in listing["files"]]
    except (OSError, ValueError, TypeError, KeyError):
        return not any(any(folder.glob(pattern)) for pattern in patterns)
    absent = [path.name for path in paths if path.parent == folder and not path.exists()]
    return any(fnmatch(name, pattern) for pattern in patterns for name in absent)
