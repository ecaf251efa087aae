"""The job that merges an adapter into its base model, and writes the result to a new folder."""

from weighbridge.engine.adapters.base.opening import open_base
from weighbridge.engine.adapters.base.recorded_base import recorded_base_paths
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.opening import open_adapter
from weighbridge.engine.adapters.merge.extra_weights import include_extra_weights
from weighbridge.engine.adapters.merge.merged_model import build_merged_model
from weighbridge.engine.adapters.merge.output import write_merged
from weighbridge.engine.adapters.merge.preflight import check_mergeable
from weighbridge.engine.api.errors import raise_first_error
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import worst_first
from weighbridge.engine.api.paths import local_path
from weighbridge.engine.api.requests import Merge
from weighbridge.engine.api.results.checkpoints import WrittenCheckpoint
from weighbridge.engine.writing.target import Target

from .workspace import Workspace


def merge(request: Merge, _: Workspace) -> Job[WrittenCheckpoint]:
    """Check the adapter against its base model, and write the merged model unless there is an error."""
    path = local_path(request.target)
    opened = yield from open_adapter(request.path)
    raise_first_error(opened.findings)
    base = yield from open_base(request.base, opened.adapter, "everything")
    inputs = [*opened.checkpoint.paths, *base.checkpoint.paths, *recorded_base_paths(opened.adapter)]
    target = Target(path, "model", inputs, request.force)
    target.check()

    context, findings = yield from include_extra_weights(AdapterContext(opened.adapter, base, request.dtype))
    findings += yield from check_mergeable(context, opened.findings)
    merged = yield from build_merged_model(context)
    shards, warnings = yield from write_merged(context, merged, target, findings)
    return WrittenCheckpoint(str(path), shards, merged.tensor_count, {}, worst_first([*findings, *warnings]))
