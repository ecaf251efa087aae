"""Finds where on the Hub a checkpoint's damaged files came from, so that they can be downloaded again."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import CheckReport, DamagedDownload
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.util import hub_cache

_CLOCK_SLACK_SECONDS = 60


class Origin(NamedTuple):
    """The source of a downloaded file: its `name` in the repository, which was copied to `root` at `commit`.

    `snapshot` is None for a folder that `hf download --local-dir` made.
    """

    name: str
    commit: str
    root: Path
    snapshot: hub_cache.Snapshot | None


def origin_of(checkpoint: Path, file: str) -> Origin | None:
    """Return the source of a file, given by its path in the checkpoint's folder, or None if it was not downloaded."""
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


def _was_saved_over(origin: Origin) -> bool:
    """Return whether a file of a `--local-dir` folder was written to after its download, as by saving a fine-tune."""
    file = origin.root / origin.name
    with suppress(OSError):
        downloaded_at = hub_cache.download_record(file, origin.root).stat().st_mtime
        return file.stat().st_mtime > downloaded_at + _CLOCK_SLACK_SECONDS
    return False


def _origins(findings: Sequence[Finding], checkpoint: Checkpoint) -> dict[Finding, tuple[str, Origin]]:
    """Map each finding that a download would cure to its file's path in the checkpoint's folder, and its source."""
    # The findings about a run's folder name the files of its latest adapter, which is in a subfolder.
    subfolder = next((each.file for each in checkpoint.findings if each.code is Code.TRAINING_RUN), None) or ""
    named_on_opening = {each.file for each in checkpoint.findings}
    origins = {}
    for finding in findings:
        if not (finding.file and finding.has(Trait.DAMAGED_DOWNLOAD)):
            continue
        file = PurePosixPath(subfolder, finding.file).as_posix()
        is_own = finding.file in named_on_opening or os.path.lexists(checkpoint.folder / file)
        if checkpoint.kind == "adapter" and not is_own:  # It is a file of the base model.
            continue
        origin = origin_of(checkpoint.folder, file)
        if origin and not (finding.code is Code.CHECKSUM_MISMATCH and _was_saved_over(origin)):
            origins[finding] = file, origin
    return origins


def with_download_remedies(report: CheckReport, checkpoint: Checkpoint) -> CheckReport:
    """Add the damaged files that can be downloaded again to a report, if there are any.

    For files in the cache, the remedy becomes a command. Simply asking for the model again would not help, because the
    cache treats a damaged file as complete.
    """
    if not (origins := _origins(report.findings, checkpoint)):
        return report
    origin_by_file = dict(sorted(origins.values(), key=itemgetter(0)))
    if not (snapshot := next(iter(origin_by_file.values())).snapshot):
        return replace(report, damaged_download=DamagedDownload(tuple(origin_by_file), None))
    names = [origin.name for origin in origin_by_file.values()]
    options = ("--revision", snapshot.commit, "--cache-dir", str(snapshot.cache), "--force-download")
    remedy = f"Download it again: {shlex.join(('hf', 'download', snapshot.repo_id, *names, *options))}"
    findings = tuple(replace(each, remedy=remedy) if each in origins else each for each in report.findings)
    return replace(report, findings=findings, damaged_download=DamagedDownload(tuple(origin_by_file), snapshot.repo_id))
