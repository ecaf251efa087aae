"""Text and tables for plans and measurements, shared by the window, the command line and reports."""

from collections.abc import Iterable, Mapping

from weighbridge.engine.api.results.training import Footprint, Measurement, Plan
from weighbridge.engine.util.units import format_size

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
_ALLOWANCE_LABELS = {"cuda_context": "CUDA context", "fragmentation": "Fragmentation", "sharding": "Sharding"}
VARIANT_NAMES = ("Stock", "Tiled")


def variant_name(step: Measurement) -> str:
    """Return "Stock" or "Tiled" for a measurement."""
    return VARIANT_NAMES[step.tiled]


def by_variant_name(steps: Iterable[Measurement]) -> dict[str, Measurement]:
    """Return measurements keyed by "Stock" and "Tiled"."""
    return {variant_name(step): step for step in steps}


def margin(footprint: Footprint) -> str:
    """Describe how far a footprint is from the budget, such as "2.00 GiB to spare"."""
    return f"{format_size(abs(footprint.margin_bytes or 0))} {'to spare' if footprint.fits else 'over'}"


def _fits_cell(footprint: Footprint) -> str:
    return f"{'yes' if footprint.fits else 'no'}, {margin(footprint)}"


def longest_sequence(footprint: Footprint) -> str:
    """Describe the longest sequence that fits the budget."""
    return f"{footprint.longest_tokens:,} tokens" if footprint.longest_tokens else "none"


def table(plan: Plan) -> Table:
    """Return a plan's memory by category, with a column each for the stock and the tiled model."""
    footprints = (plan.stock, plan.tiled)
    rows = [
        (label, *(format_size(getattr(footprint, field)) for footprint in footprints))
        for label, field in MEMORY_CATEGORIES.items()
    ]
    rows.append(("Total, traced", *(format_size(footprint.total_bytes) for footprint in footprints)))
    rows.append(("  of which the step", *(format_size(footprint.step_bytes) for footprint in footprints)))
    for key in plan.stock.allowances:
        sizes = (format_size(footprint.allowances[key]) for footprint in footprints)
        rows.append((f"{_ALLOWANCE_LABELS[key]} (estimated)", *sizes))
    if plan.budget_bytes:
        rows.append((f"Fits in {format_size(plan.budget_bytes)}", *map(_fits_cell, footprints)))
        rows.append(("Longest sequence", *map(longest_sequence, footprints)))
    return Table(("At the peak", *VARIANT_NAMES), rows)


def _with_prediction_error(measured_bytes: int | None, predicted_bytes: int) -> str:
    """Format a measured size, followed by the percentage by which the prediction was above or below it."""
    if not measured_bytes:
        return "–"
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
