"""Where the Hub's client keeps files on disk. No other module knows this, and this one needs only the standard library.

CACHE/models--ORG--NAME/blobs/DIGEST            A file's content, with `.incomplete` appended while it downloads
CACHE/models--ORG--NAME/snapshots/COMMIT/FILE   A link to a blob
CACHE/models--ORG--NAME/refs/BRANCH             The commit that the branch points to
FOLDER/.cache/huggingface/download/             The records of `hf download --local-dir FOLDER`
"""

import re
from pathlib import Path
from typing import NamedTuple

_MODEL_PREFIX, _SNAPSHOTS, _BLOBS = "models--", "snapshots", "blobs"
_LOCAL_RECORDS = Path(".cache/huggingface/download")
DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
"""How the Hub identifies a file's content: by its git blob id, or by its SHA-256 if it is large."""
SNAPSHOT_GLOB = f"{_SNAPSHOTS}/*"
"""Matches the snapshots inside one model's folder."""


class Snapshot(NamedTuple):
    """One downloaded revision of a model."""

    folder: Path
    repo_id: str
    commit: str
    cache: Path


def repo_id(folder: Path) -> str | None:
    """Return the model's Hub id if `folder` is a snapshot in the cache, and None otherwise."""
    if folder.parent.name == _SNAPSHOTS and (model := folder.parent.parent.name).startswith(_MODEL_PREFIX):
        return model.removeprefix(_MODEL_PREFIX).replace("--", "/")
    return None


def enclosing_snapshot(path: Path) -> Snapshot | None:
    """Return the snapshot that `path` is, or is inside."""
    for folder in (path, *path.parents):
        if name := repo_id(folder):
            return Snapshot(folder, name, folder.name, folder.parents[2])
    return None


def is_in_cache(path: str) -> bool:
    """Return whether a path is inside a snapshot. It is only read as text, so it may be another system's path."""
    return bool(re.search(rf"{_MODEL_PREFIX}[^/\\]+[/\\]{_SNAPSHOTS}[/\\]", path))


def main_snapshot(cache: Path, repo_id: str) -> Path:
    """Return the folder of a model's `main` revision. Raises OSError if the cache has no record of it."""
    model = cache / (_MODEL_PREFIX + repo_id.replace("/", "--"))
    return model / _SNAPSHOTS / (model / "refs/main").read_text().strip()


def blob_digest(file: Path) -> str | None:
    """Return the hash of a file in a snapshot, which is the name of the blob that it links to."""
    # A blob may itself be a link into a shared store, so only the first link is followed.
    if file.is_symlink() and (blob := file.readlink()).parent.name == _BLOBS and DIGEST.fullmatch(blob.name):
        return blob.name
    return None


def download_record(file: Path, root: Path | None = None) -> Path:
    """Return the text file in which `hf download --local-dir` notes a file's commit and then its hash, one a line.

    `root` is the folder that was downloaded into, by default the file's own.
    """
    root = root or file.parent
    return root / _LOCAL_RECORDS / f"{file.relative_to(root)}.metadata"


def has_unfinished_download(folder: Path) -> bool:
    """Return whether a download into this snapshot or `--local-dir` folder was interrupted, or is still running."""
    blobs = [parent.parent / _BLOBS for parent in folder.parents if parent.name == _SNAPSHOTS]
    places = (folder, folder / _LOCAL_RECORDS, folder / _LOCAL_RECORDS.parent, *blobs)
    return any(any(place.glob("*.incomplete")) for place in places)
