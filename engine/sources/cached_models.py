"""Lists the models in the Hub cache, and says how to replace a damaged file there."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.machine import CachedModel
from weighbridge.engine.checkpoints.formats.registry import weight_suffixes
from weighbridge.engine.util import hub_cache


def cached_models() -> list[CachedModel]:
    """List by name the cached models and adapters that have weights. Their paths open without a network.

    Of several revisions with weights, the one that `main` points to is listed, or else the newest.
    """
    from huggingface_hub import CacheNotFound, scan_cache_dir  # Slow to import, and `check` does not need it.

    models, suffixes = [], weight_suffixes()
    with suppress(CacheNotFound, OSError, ValueError):
        for repo in scan_cache_dir().repos:
            with_weights = [r for r in repo.revisions if any(file.file_name.endswith(suffixes) for file in r.files)]
            if repo.repo_type == "model" and with_weights:
                revision = max(with_weights, key=lambda each: ("main" in each.refs, each.last_modified))
                models.append(CachedModel(repo.repo_id, str(revision.snapshot_path), revision.size_on_disk))
    return sorted(models, key=lambda model: model.name.casefold())


def with_download_remedy(findings: Iterable[Finding], path: Path) -> list[Finding]:
    """Return the findings, with a command that downloads the file again as the remedy for a damaged cached file.

    Simply asking for the model again would not help, because the cache treats a damaged file as complete.
    """
    found, folder = list(findings), path if path.is_dir() else path.parent
    snapshot = hub_cache.enclosing_snapshot(folder)
    damaged = {
        each for each in found if each.has(Trait.DAMAGED_DOWNLOAD) and each.file and not each.file.startswith("-")
    }
    if not (snapshot and damaged):
        return found
    files = sorted({(folder.relative_to(snapshot.folder) / str(each.file)).as_posix() for each in damaged})
    options = ("--revision", snapshot.commit, "--cache-dir", str(snapshot.cache), "--force-download")
    remedy = f"Download it again: {shlex.join(('hf', 'download', snapshot.repo_id, *files, *options))}"
    return [replace(each, remedy=remedy) if each in damaged else each for each in found]
