"""Reads an adapter's values and its base model's, and records the statistics that the checks on values need."""

from dataclasses import replace

from weighbridge.engine.adapters.adapter import LoraModule
from weighbridge.engine.adapters.base.base_model import BaseWeight
from weighbridge.engine.adapters.base.update_stats import MergeStats, compare_with_weight, rounding_error, update_stats
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.checkpoints.values import is_decodable
from weighbridge.engine.runtime.progress import ShardProgress

from .context import AdapterContext


def measure_updates(context: AdapterContext) -> Job[AdapterContext]:
    """Return the context with `update_stats` computed, and with any earlier `merge_stats` cleared."""
    stats_by_path = {}
    for module in context.adapter.valid_modules:
        if all(is_decodable(factor.dtype) and "complex" not in factor.dtype.name for factor in module.factors):
            if stats := update_stats(module):
                stats_by_path[module.path] = stats
            yield Status("Measuring the LoRA updates") if len(stats_by_path) % 32 == 1 else None
    return replace(context, update_stats=stats_by_path, merge_stats={})


def compare_with_base(context: AdapterContext) -> Job[AdapterContext]:
    """Return the context with `merge_stats` computed from every adapted base weight. Run `measure_updates` first."""
    if not (context.base and (comparable := _comparable_modules(context))):
        return context
    total_bytes = sum(each.dtype.size_bytes(each.elements) for _, weight in comparable for each in weight.sources)
    progress = ShardProgress("Measuring", [(context.base.source.name, total_bytes)])
    yield from (progress.plan, progress.start())
    merge_stats = {}
    for module, weight in comparable:
        for step in compare_with_weight(module, weight, context.update_stats[module.path], context.dtype):
            if isinstance(step, MergeStats):
                merge_stats[module.path] = step
            else:
                yield progress.advance(weight.sources[0].dtype.size_bytes(step))
    yield from progress.finish()
    return replace(context, merge_stats=merge_stats)


def sample_rounding_errors(context: AdapterContext) -> Job[AdapterContext]:
    """Estimate each module's rounding error in a merge, and return the context with the results in `merge_stats`.

    Only a few rows of each base weight are read, so the other fields of `MergeStats` are not filled in.
    """
    merge_stats = {}
    for module, weight in _comparable_modules(context):
        merge_stats[module.path] = MergeStats(rounding_error(module, weight, context.dtype))
        yield Status("Sampling the base model's weights")
    return replace(context, merge_stats=merge_stats)


def _comparable_modules(context: AdapterContext) -> list[tuple[LoraModule, BaseWeight]]:
    """Pair each measured module with its base weight, if that weight is readable and has the module's shape."""
    return [
        (module, weight)
        for module, weight in context.with_base_weights(context.adapter.valid_modules)
        if module.path in context.update_stats and weight.sources and module.layer_shape == weight.layer_shape
    ]
