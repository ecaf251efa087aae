"""Plans and measurements in words, for the window, the command line and reports alike."""

from collections.abc import Iterable, Mapping

from weighbridge.engine.api.results.training import Footprint, Measurement, Plan
from weighbridge.engine.util.units import format_size

from .blocks import Table

PARTS = {
    "Weights": "weights_bytes",
    "Gradients": "gradients_bytes",
    "Optimizer": "optimizer_bytes",
    "Activations": "activations_bytes",
    "MLP": "mlp_bytes",
    "Logits": "logits_bytes",
}
_ALLOWANCES = {"cuda_context": "CUDA context", "fragmentation": "Fragmentation", "sharding": "Sharding"}
NAMES = ("Stock", "Tiled")


def name(step: Measurement) -> str:
    return NAMES[step.tiled]


def by_name(steps: Iterable[Measurement]) -> dict[str, Measurement]:
    return {name(step): step for step in steps}


def margin(footprint: Footprint) -> str:
    return f"{format_size(abs(footprint.margin_bytes or 0))} {'to spare' if footprint.fits else 'over'}"


def _verdict(footprint: Footprint) -> str:
    return f"{'yes' if footprint.fits else 'no'}, {margin(footprint)}"


def longest(footprint: Footprint) -> str:
    return f"{footprint.longest_tokens:,} tokens" if footprint.longest_tokens else "none"


def table(plan: Plan) -> Table:
    pair = (plan.stock, plan.tiled)
    found = [(name, *(format_size(getattr(each, field)) for each in pair)) for name, field in PARTS.items()]
    found.append(("Total, traced", *(format_size(each.total_bytes) for each in pair)))
    found.append(("  of which the step", *(format_size(each.step_bytes) for each in pair)))
    for key in plan.stock.allowances:
        found.append((f"{_ALLOWANCES[key]}, an allowance", *(format_size(each.allowances[key]) for each in pair)))
    if plan.budget_bytes:
        found.append((f"Fits in {format_size(plan.budget_bytes)}", *map(_verdict, pair)))
        found.append(("Longest sequence", *map(longest, pair)))
    return Table(("At the peak", *NAMES), found)


def _against(measured_bytes: int | None, predicted_bytes: int) -> str:
    if not measured_bytes:
        return "–"
    return f"{format_size(measured_bytes)} (predicted {predicted_bytes / measured_bytes - 1:+z.1%})"


def measured_table(heading: str, steps: Mapping[str, Measurement]) -> Table:
    def total(each: Measurement) -> str:
        return _against(each.total_bytes, each.predicted.total_bytes) if each.stages else each.outcome.replace("-", " ")

    def loss(each: Measurement) -> str:
        return f"{each.loss:.4f}" if each.loss is not None else "not finite" if each.stages else "–"

    measured = steps.values()
    rows = [
        ("Total", *map(total, measured)),
        ("Step", *(_against(each.step_bytes, each.predicted.step_bytes) for each in measured)),
        ("Tokens per second", *(f"{each.tokens_per_second:,.0f}" if each.stages else "–" for each in measured)),
        ("Loss", *map(loss, measured)),
    ]
    if any(each.reserved_bytes for each in measured):
        reserved = (format_size(each.reserved_bytes) if each.reserved_bytes else "–" for each in measured)
        rows.insert(1, ("Reserved", *reserved))
    if any(each.spilled_bytes for each in measured):
        rows.append(
            ("Spilled into RAM, which is far slower", *(format_size(each.spilled_bytes or 0) for each in measured))
        )
    return Table((heading, *steps), rows)


def shortage(skipped: Measurement) -> str:
    return (
        f"The {'tiled' if skipped.tiled else 'stock'} step is predicted to need "
        f"{format_size(skipped.predicted.total_bytes)}, and {skipped.device.id} has "
        f"{format_size(skipped.free_bytes)} free."
    )


def question(skipped: Measurement) -> str:
    return f"{shortage(skipped)} Run it anyway?"
