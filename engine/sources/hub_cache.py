"""What a folder's place in the Hub's cache says about it."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import Finding


def repo_id(snapshot: Path) -> str | None:
    """From `models--org--name/snapshots/REVISION`."""
    if snapshot.parent.name == "snapshots" and (repo := snapshot.parent.parent.name).startswith("models--"):
        return repo.removeprefix("models--").replace("--", "/")
    return None


def with_download_remedy(findings: Iterable[Finding], path: Path) -> list[Finding]:
    """Asking for the model again would not help, since the cache takes a damaged file for a finished one."""
    found, folder = list(findings), path if path.is_dir() else path.parent
    snapshot = next(filter(repo_id, (folder, *folder.parents)), None)
    damaged = {
        each for each in found if each.has(Trait.DAMAGED_DOWNLOAD) and each.file and not each.file.startswith("-")
    }
    if not (snapshot and damaged):
        return found
    files = sorted({(folder.relative_to(snapshot) / str(each.file)).as_posix() for each in damaged})
    options = ("--revision", snapshot.name, "--cache-dir", str(snapshot.parents[2]), "--force-download")
    remedy = f"Download it again: {shlex.join(('hf', 'download', str(repo_id(snapshot)), *files, *options))}"
    return [replace(each, remedy=remedy) if each in damaged else each for each in found]
