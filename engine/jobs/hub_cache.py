"""The models and adapters that are in the Hub's cache already."""

from collections.abc import Iterator
from contextlib import suppress

from huggingface_hub import CacheNotFound, scan_cache_dir

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.paths import WEIGHT_SUFFIXES
from weighbridge.engine.api.requests import ListCached
from weighbridge.engine.api.results.machine import CachedModel, HubCache
from weighbridge.engine.runtime.progress import in_thread

from .workspace import Workspace


def list_cached(_: ListCached, __: Workspace) -> Job[HubCache]:
    models = yield from in_thread(lambda: sorted(_models(), key=lambda model: model.name.casefold()), lambda: None)
    return HubCache(tuple(models))


def _models() -> Iterator[CachedModel]:
    """Of each, the revision with weights that `main` points to, or else the newest. Its path needs no network."""
    with suppress(CacheNotFound, OSError, ValueError):
        for repo in scan_cache_dir().repos:
            weighty = [r for r in repo.revisions if any(file.file_name.endswith(WEIGHT_SUFFIXES) for file in r.files)]
            if repo.repo_type == "model" and weighty:
                revision = max(weighty, key=lambda each: ("main" in each.refs, each.last_modified))
                yield CachedModel(repo.repo_id, str(revision.snapshot_path), revision.size_on_disk)
