"""The figures of plans and measurements, shared by the window, the command line and reports."""

from collections.abc import Iterable, Mapping

from weighbridge.engine.api.results.training import Measurement, Plan
from weighbridge.engine.util.units import format_count, format_size

from .blocks import Table

MEMORY_CATEGORIES = {
    "Weights": "weights_bytes",
    "Gradients": "gradients_bytes",
    "Optimizer": "optimizer_bytes",
    "Activations": "activations_bytes",
    "MLP": "mlp_bytes",
    "Logits": "logits_bytes",
}
"""The categories of memory at a step's peak: each one's label, and its field in `Footprint`."""
_ALLOWANCE_LABELS = {
    "cuda_context": "GPU context",
    "fragmentation": "Fragmentation",
    "sharding": "Communication",
    "paged_optimizer": "Paged optimizer state",
}
_SOURCE_LABELS = {"measured": "measured", "traced": "traced", "allowed": "allowed for"}
VARIANT_NAMES = ("Stock", "Tiled")


def variant_name(step: Measurement) -> str:
    """Return "Stock" or "Tiled" for a measurement."""
    return VARIANT_NAMES[step.tiled]


def by_variant_name(steps: Iterable[Measurement]) -> dict[str, Measurement]:
    """Return measurements keyed by "Stock" and "Tiled"."""
    return {variant_name(step): step for step in steps}


def model_title(plan: Plan) -> str:
    return f"{plan.name}: {format_count(plan.parameters)} parameters, {format_count(plan.trained_parameters)} trained"


def offloaded_bytes(plan: Plan) -> int:
    """Return the size of the layer inputs that the tiled run moves from the GPU to the host. A CPU moves none."""
    return max(plan.tiled.host_bytes - plan.stock.host_bytes, 0) if plan.card else 0


def table(plan: Plan) -> Table:
    """Return a table of a plan's memory, stock and tiled, with the source of each figure.

    The Needed row is the highest of the peaks (training, evaluation or loading) plus the allowances, such as the CUDA
    context. Rows that do not apply are left out.
    """
    footprints, sources = (plan.stock, plan.tiled), plan.stock.sources

    def row(label: str, key: str) -> list[tuple[str, ...]]:
        sizes = [each.allowances.get(key, getattr(each, key, None)) for each in footprints]
        return [(label, *(format_size(size or 0) for size in sizes), source(key))] if any(sizes) else []

    def source(key: str) -> str:
        return _SOURCE_LABELS.get(sources.get(key, ""), "")

    loading_is_highest = any((each.loading_bytes or 0) > each.total_bytes for each in footprints)
    keys = {
        "Allocated peak": "total_bytes",
        **{f"  · {label}": field for label, field in MEMORY_CATEGORIES.items()},
        "Evaluation peak": "evaluation_bytes",
        **({"Loading peak": "loading_bytes"} if loading_is_highest else {}),
        **{label: key for key, label in _ALLOWANCE_LABELS.items()},
        "Needed": "needed_bytes",
    }
    rows = [each for label, key in keys.items() for each in row(label, key)]
    if plan.budget_bytes:
        rows.append(("Available", *[format_size(plan.budget_bytes)] * 2, source("budget_bytes") or "given"))
    rows += row("Reserved peak", "reserved_bytes") + row("Host memory", "host_bytes")
    if plan.stock.attention:
        rows.append(("Attention kernel", *(", ".join(each.attention) for each in footprints), "traced"))
    return Table(("Memory of one device", *VARIANT_NAMES, "Source"), rows)


def breakdown(plan: Plan) -> dict[str, list[int]]:
    """Return the parts that add up to the memory needed, each for the stock and the tiled model.

    Evaluation and loading each count for what they need beyond the peaks before them, and only if that is anything.
    """
    footprints = (plan.stock, plan.tiled)
    parts = {name: [getattr(each, field) for each in footprints] for name, field in MEMORY_CATEGORIES.items()}
    for name, field in (("Evaluation", "evaluation_bytes"), ("Loading", "loading_bytes")):
        totals = map(sum, zip(*parts.values(), strict=True))
        extra = [max((getattr(each, field) or 0) - total, 0) for each, total in zip(footprints, totals, strict=True)]
        if any(extra):
            parts[name] = extra
    return parts | {"Allowances": [sum(each.allowances.values()) for each in footprints]}


def _with_prediction_error(measured_bytes: int | None, predicted_bytes: int | None) -> str:
    """Format a measured size, followed by the percentage by which the prediction was above or below it."""
    if not measured_bytes:
        return "–"
    if not predicted_bytes:
        return format_size(measured_bytes)
    return f"{format_size(measured_bytes)} (predicted {predicted_bytes / measured_bytes - 1:+z.1%})"


def measured_table(heading: str, steps: Mapping[str, Measurement]) -> Table:
    """Return the memory, speed and loss of measured steps, with a column for each key of `steps`."""

    def total(step: Measurement) -> str:
        if not step.stages:
            return step.outcome.replace("-", " ")
        return _with_prediction_error(step.total_bytes, step.predicted.total_bytes)

    def loss(step: Measurement) -> str:
        return f"{step.loss:.4f}" if step.loss is not None else "not finite" if step.stages else "–"

    measured = steps.values()
    rows = [
        ("Total", *map(total, measured)),
        ("Step", *(_with_prediction_error(step.step_bytes, step.predicted.step_bytes) for step in measured)),
        ("Tokens per second", *(f"{step.tokens_per_second:,.0f}" if step.stages else "–" for step in measured)),
        ("Loss", *map(loss, measured)),
    ]
    if any(step.evaluation_bytes for step in measured):
        evaluation = (
            _with_prediction_error(step.evaluation_bytes, step.predicted.evaluation_bytes) for step in measured
        )
        rows.insert(1, ("Evaluation", *evaluation))
    if any(step.reserved_bytes for step in measured):
        reserved = (format_size(step.reserved_bytes) if step.reserved_bytes else "–" for step in measured)
        rows.insert(1, ("Reserved", *reserved))
    if any(step.spilled_bytes for step in measured):
        rows.append(
            ("Spilled into RAM, which is much slower", *(format_size(step.spilled_bytes or 0) for step in measured))
        )
    return Table((heading, *steps), rows)


def memory_shortfall(skipped: Measurement) -> str:
    """Return a sentence on why a step was skipped: the memory that it needs, and the memory that is free."""
    return (
        f"The {'tiled' if skipped.tiled else 'stock'} step is predicted to need "
        f"{format_size(skipped.predicted.total_bytes)}, and {skipped.device.id} has "
        f"{format_size(skipped.free_bytes)} free."
    )


def run_anyway_question(skipped: Measurement) -> str:
    """Return the question that asks whether to run a skipped step anyway."""
    return f"{memory_shortfall(skipped)} Run it anyway?"
