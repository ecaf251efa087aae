"""Finds where on the Hub a checkpoint's damaged files came from, so that they can be downloaded again."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import DamagedDownload
from weighbridge.engine.util import hub_cache


class Origin(NamedTuple):
    """The source of a downloaded file: its `name` in the repository, which was copied to `root` at `commit`.

    `snapshot` is None for a folder that `hf download --local-dir` made.
    """

    name: str
    commit: str
    root: Path
    snapshot: hub_cache.Snapshot | None


def origin_of(checkpoint: Path, file: str) -> Origin | None:
    """Return the source of a file that one of the checkpoint's findings names, or None if it was not downloaded."""
    if Path(file).is_absolute() or ".." in Path(file).parts or file.startswith("-"):
        return None
    path = (checkpoint if checkpoint.is_dir() else checkpoint.parent) / file
    if snapshot := hub_cache.enclosing_snapshot(path.parent):
        return Origin(path.relative_to(snapshot.folder).as_posix(), snapshot.commit, snapshot.folder, snapshot)
    for root in path.parents:
        if commit := _recorded_commit(root, path):
            return Origin(path.relative_to(root).as_posix(), commit, root, None)
    return None


def _recorded_commit(root: Path, file: Path) -> str | None:
    """Return the commit from which `hf download --local-dir ROOT` took a file or, if that is missing, its neighbours.

    A file that exists without a record is the user's own.
    """
    record = hub_cache.download_record(file, root)
    with suppress(OSError, ValueError):
        for each in (record, *([] if file.exists() else sorted(record.parent.glob(f"*{record.suffix}")))):
            if each.is_file() and hub_cache.DIGEST.fullmatch(commit := each.read_text().partition("\n")[0]):
                return commit
    return None


def _origins(findings: Sequence[Finding], checkpoint: Path) -> dict[str, Origin]:
    files = sorted({each.file for each in findings if each.has(Trait.DAMAGED_DOWNLOAD) and each.file})
    return {file: origin for file in files if (origin := origin_of(checkpoint, file))}


def damaged_download(findings: Sequence[Finding], checkpoint: Path) -> DamagedDownload | None:
    """Return the files that the findings report as damaged and that can be downloaded again, if there are any."""
    if not (origins := _origins(findings, checkpoint)):
        return None
    snapshot = next(iter(origins.values())).snapshot
    return DamagedDownload(tuple(origins), snapshot.repo_id if snapshot else None)


def with_download_remedy(findings: Sequence[Finding], checkpoint: Path) -> list[Finding]:
    """Return the findings, with a command that downloads the file again as the remedy for a damaged cached file.

    Simply asking for the model again would not help, because the cache treats a damaged file as complete.
    """
    origins = _origins(findings, checkpoint)
    if not (snapshot := next((origin.snapshot for origin in origins.values()), None)):
        return list(findings)
    names = [origin.name for origin in origins.values()]
    options = ("--revision", snapshot.commit, "--cache-dir", str(snapshot.cache), "--force-download")
    remedy = f"Download it again: {shlex.join(('hf', 'download', snapshot.repo_id, *names, *options))}"
    return [
        replace(each, remedy=remedy) if each.has(Trait.DAMAGED_DOWNLOAD) and each.file in origins else each
        for each in findings
    ]
