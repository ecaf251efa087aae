"""Replaces a checkpoint's damaged files with the Hub's."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import huggingface_hub as hf
from huggingface_hub import errors

from weighbridge.engine.api.errors import BadRequest, DownloadFailed
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util import hub_cache

from .address import parse_hub_address
from .damaged_files import Origin, origin_of
from .hub_download import fetch_file, first_line
from .hub_requests import HubBusy, with_retries


def replace_files(checkpoint: Path, files: Sequence[str], typed_id: str | None) -> Job[list[Path]]:
    """Download each file from the commit that it first came from, and return their paths.

    `typed_id` names the repository of a `--local-dir` folder. A wrong one replaces nothing, as it lacks that commit.
    """
    sources = [_source(checkpoint, file, typed_id) for file in files]
    sizes = []
    for repo_id, origin in sources:
        sizes.append((origin.name, (yield from _size_on_hub(repo_id, origin))))
    progress = ShardProgress("Downloading", sizes)
    yield progress.plan
    for repo_id, origin in sources:
        yield progress.start()
        if origin.snapshot:
            cache = origin.snapshot.cache
            yield from fetch_file(repo_id, origin.commit, origin.name, progress, force_download=True, cache_dir=cache)
        else:
            yield from _replace_in_folder(repo_id, origin, progress)
        yield from progress.finish()
    return [origin.root / origin.name for _, origin in sources]


def _replace_in_folder(repo_id: str, origin: Origin, progress: ShardProgress) -> Job[None]:
    """Download a file of a `--local-dir` folder elsewhere on its disk, and move it into place once it is whole.

    Given the folder itself, some versions of the Hub's client delete the old file before they start the transfer.
    """
    file = origin.root / origin.name
    record = hub_cache.download_record(file, origin.root)
    with TemporaryDirectory(dir=record.parent, ignore_cleanup_errors=True) as staging:
        yield from fetch_file(repo_id, origin.commit, origin.name, progress, force_download=True, local_dir=staging)
        file.parent.mkdir(parents=True, exist_ok=True)
        for target in (file, record):
            Path(staging, target.relative_to(origin.root)).replace(target)


def _source(checkpoint: Path, file: str, typed_id: str | None) -> tuple[str, Origin]:
    """Return the repository that a file came from, and its place there."""
    if not (origin := origin_of(checkpoint, file)):
        message = f"There is no record that {file} was downloaded from the Hub."
        raise BadRequest(message, file=file, remedy="Copy it again from wherever it came from.")
    if origin.snapshot:
        return origin.snapshot.repo_id, origin
    if not (address := parse_hub_address((typed_id or "").strip())):
        message = f"“{typed_id or ''}” is not a Hub id."
        raise BadRequest(message, file=file, remedy="Enter the repository that the folder came from, as org/model.")
    return address.repo_id, origin


def _size_on_hub(repo_id: str, origin: Origin) -> Job[int]:
    def ask() -> int:
        return hf.get_hf_file_metadata(hf.hf_hub_url(repo_id, origin.name, revision=origin.commit)).size or 0

    try:
        return (yield from with_retries(ask, partial(Status, f"Asking the Hub for {origin.name}"), origin.name))
    except HubBusy:
        raise
    except Exception as error:  # The client raises its HTTP library's errors as well as its own.
        if isinstance(error, errors.HfHubHTTPError | errors.HFValidationError):
            message = f"The Hub has no {origin.name} that you can access in {repo_id}, at commit {origin.commit[:7]}."
            remedy = "Check the Hub id. For a private or gated model, run `hf auth login`."
        else:
            message, remedy = f"The Hub cannot be reached: {first_line(error)}", "Check the connection, and try again."
        raise DownloadFailed(message, file=origin.name, remedy=remedy) from error
