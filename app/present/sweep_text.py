"""Text and tables for sweeps, shared by the window, the command line and reports."""

from weighbridge.engine.api.results.sweep import LAYER_LORA_RANK, Recommendation, SweepPoint, SweepReport, SweepSetup
from weighbridge.engine.sweep.recommend import PATCH_IMPORT_LINE, explain_no_recommendation
from weighbridge.engine.util.units import format_size, plural

from .blocks import Table


def title(setup: SweepSetup) -> str:
    """Describe what a sweep measured: the layer, its shapes, dtype, tokens and device."""
    weights = "trained" if setup.trained else "frozen"
    if setup.kernel == "mlp":
        layer = f"Gated MLP {setup.hidden:,} → {setup.intermediate or 0:,}, {setup.activation}"
    elif setup.kernel == "layer":
        layer = f"{plural(setup.layers or 0, f'{setup.architecture} layer')} of width {setup.hidden:,}"
        weights = ("trained" if setup.trained else "LoRA") + ", offloaded" * setup.offload
    else:
        layer = f"Output layer and loss {setup.hidden:,} → {setup.vocabulary or 0:,}"
    device = f"{setup.device.id} ({setup.device.name})"
    return f"{layer}, {setup.dtype}, {weights}, {plural(setup.tokens, 'token')}, on {device}"


def layer_method(*, own_layers: bool, trained: bool) -> str:
    """Return a sentence on what a sweep of decoder layers will run."""
    layers = "A few layers" if own_layers else "Two Llama layers"
    training = "fully trained" if trained else f"LoRA of rank {LAYER_LORA_RANK}"
    return f"{layers}, {training}."


def differences(setup: SweepSetup, other: SweepSetup) -> str:
    """Return a legend label for a sweep: the parts of the title of `setup` that the title of `other` lacks."""
    other_phrases = title(other).split(", ")
    return ", ".join(phrase for phrase in title(setup).split(", ") if phrase not in other_phrases)


def table(report: SweepReport) -> Table:
    """Return a row for the baseline and for each chunk size. Memory and Speed are relative to the baseline."""
    headers = ("Chunk", "Peak", "Predicted", "Tokens/s", "Spread", "Memory", "Speed", "")
    return Table(headers, [_row(report, point) for point in (report.baseline, *report.points)])


def _row(report: SweepReport, point: SweepPoint) -> tuple[str, ...]:
    baseline, recommended = report.baseline, report.recommended
    chunk = f"{point.chunk_tokens:,}" if point.chunk_tokens else "untiled"
    if not (point.peak_bytes and point.seconds and point.seconds_min and point.seconds_max):
        return chunk, "–", format_size(point.predicted_bytes), "–", "", "", "", "out of memory"
    notes = {
        "recommended": recommended is not None and recommended.chunk_tokens == point.chunk_tokens,
        "auto": point.chunk_tokens == report.setup.auto_chunk_tokens,
        "over budget": report.budget_bytes is not None and point.peak_bytes > report.budget_bytes,
    }
    return (
        chunk,
        format_size(point.peak_bytes),
        format_size(point.predicted_bytes),
        f"{report.setup.tokens / point.seconds:,.0f}",
        f"±{(point.seconds_max - point.seconds_min) / point.seconds / 2:.0%}",
        f"{point.peak_bytes / baseline.peak_bytes:.2f}×" if baseline.peak_bytes else "",
        f"{baseline.seconds / point.seconds:.2f}×" if baseline.seconds else "",
        ", ".join(note for note, applies in notes.items() if applies),
    )


def verdict(report: SweepReport) -> tuple[str, str]:
    """Return a sentence that recommends a chunk size, or says that there is none, and the reason."""
    baseline, recommended = report.baseline, report.recommended
    if recommended is None:
        return "No chunk size to recommend.", explain_no_recommendation(baseline, report.budget_bytes)
    point = next(point for point in report.points if point.chunk_tokens == recommended.chunk_tokens)
    comparison = "they fit where the untiled pass does not"
    if point.peak_bytes and point.seconds and baseline.peak_bytes and baseline.seconds:
        memory, speed = point.peak_bytes / baseline.peak_bytes, baseline.seconds / point.seconds
        comparison = f"{memory:.2f}× the untiled memory, at {speed:.2f}× the speed"
    return f"Use chunks of {plural(recommended.chunk_tokens, 'token')}: {comparison}.", recommended.reason


def python_snippet(recommended: Recommendation) -> str:
    """Return the Python code that applies a recommendation, with its import."""
    return f"{PATCH_IMPORT_LINE}\n\n{recommended.python}"
