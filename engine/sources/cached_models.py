"""Lists the models in the Hub cache."""

from contextlib import suppress

from weighbridge.engine.api.results.machine import CachedModel
from weighbridge.engine.checkpoints.formats.registry import weight_suffixes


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
