"""Text and tables for checkpoints, adapters and findings, shared by the window, the command line and reports."""

import html
from collections.abc import Iterable, Sequence

from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.adapters import ModuleSize, Outcome, RepairReport, Spectrum
from weighbridge.engine.api.results.analysis import Difference, TensorChange, TensorStatistics
from weighbridge.engine.api.results.checkpoints import (
    AdapterSettings,
    CheckReport,
    Inspection,
    NonFinite,
    WrittenCheckpoint,
)
from weighbridge.engine.util.escaping import printable as printable
from weighbridge.engine.util.units import format_count, format_shape, format_size, plural

from .blocks import Table

SYMBOLS = {"error": "✕", "warning": "▲", "note": "●", "ok": "✓"}
"""The symbol for each severity, so that colour is never the only sign of it."""
_FORMAT_LABELS = {
    "pytorch": "PyTorch",
    "gguf": "GGUF",
    "meta": "Meta",
    "fsdp": "FSDP",
    "deepspeed-zero": "DeepSpeed ZeRO",
}

_METHOD_LABELS = {
    "LORA": "LoRA",
    "kohya": "kohya LoRA",
    "diffusers": "diffusers LoRA",
    "mlx": "MLX LoRA",
    "gguf": "GGUF LoRA",
}
OUTCOMES: dict[Outcome, tuple[str, str]] = {
    "loads": ("ok", "Loads"),
    "needs-flag": ("note", "Needs a flag"),
    "unconfirmed": ("warning", "Unconfirmed"),
    "changed": ("error", "Silently changed"),
    "refused": ("error", "Refused"),
    "faulty": ("error", "Needs repair"),
}
"""The severity and the label of each outcome in a serving runtime."""


def escape_html(text: str) -> str:
    """Escape text for HTML, control characters included."""
    return html.escape(printable(text))


def summary(inspection: Inspection) -> list[tuple[str, str]]:
    """Return a checkpoint's main facts as (label, value), leaving out those that are unknown."""
    model, adapter = inspection.hyperparameters, inspection.adapter or AdapterSettings()
    sizes = ", ".join(f"{format_size(size)} {dtype}" for dtype, size in inspection.bytes_by_dtype.items())
    format_label = _FORMAT_LABELS.get(inspection.format, inspection.format)
    facts = {
        "Architecture": model.architecture,
        "Method": _METHOD_LABELS.get(adapter.method or "", adapter.method),
        "Rank": adapter.rank,
        "Alpha": adapter.alpha and f"{adapter.alpha:g}",
        "Parameters": inspection.tensor_count and format_count(inspection.parameters),
        "Tensors": inspection.tensor_count and f"{inspection.tensor_count:,}",
        "Layers": model.layers,
        "MLP": model.hidden and model.intermediate and f"{model.hidden:,} → {model.intermediate:,}",
        "Vocabulary": model.vocabulary and f"{model.vocabulary:,}",
        "Format": f"{format_label}, {plural(len(inspection.parts), 'shard')}",
        "Size": sizes,
        "Base model": adapter.base_model,
    }
    return [(label, printable(str(value))) for label, value in facts.items() if value]


def non_finite_summary(bad: NonFinite) -> str:
    """Describe how many NaN and Inf a tensor holds, and where the first of each is."""
    kinds = (("NaN", bad.nan_count, bad.first_nan), ("Inf", bad.inf_count, bad.first_inf))
    return "; ".join(f"{count:,} {kind}, first at {format_shape(at)}" for kind, count, at in kinds if at is not None)


def non_finite_table(report: CheckReport) -> Table:
    return Table(
        ("Tensor", "NaN and Inf", "File"),
        [(bad.tensor, non_finite_summary(bad), bad.file) for bad in report.non_finite],
    )


def no_errors_summary(report: CheckReport) -> str:
    """Describe what a check that found no errors covered."""
    tensors, scanned = plural(report.tensor_count, "tensor"), format_size(report.scanned_bytes)
    warning_count = sum(finding.severity == "warning" for finding in report.findings)
    reminder = f" See the {plural(warning_count, 'warning')}." if warning_count else ""
    if not report.scanned_bytes:
        return f"No errors in the structure. No values were scanned.{reminder}"
    return f"No errors in {tensors}, and no NaN or Inf in {scanned} of values.{reminder}"


def verdict(report: CheckReport) -> tuple[str, str]:
    """Return the severity and the sentence that sum up a check."""
    errors = len(errors_in(report.findings))
    words = f"The {report.kind} has {plural(errors, 'error')}." if errors else no_errors_summary(report)
    return "error" if errors else "ok", report.adapter.verdict if report.adapter else words


def spectrum_summary(result: Spectrum) -> str:
    """Describe the effective rank of a module's update."""
    expert = "" if result.expert is None else f" in expert {result.expert}, which has the largest update"
    return f"Effective rank {result.effective_rank:.1f} of {len(result.singular_values)}{expert}"


def assumed_values(assumed: dict[str, int | float]) -> str:
    return ", ".join(f"{key} = {value:g}" for key, value in assumed.items())


def statistics_rows(result: TensorStatistics) -> list[tuple[str, str]]:
    """Return a tensor's statistics as (label, value)."""
    numbers = {"Min": result.min, "Max": result.max, "Mean": result.mean, "Std dev": result.deviation}
    rows = [(label, f"{value:.4g}") for label, value in numbers.items() if value is not None]
    rows += [("Zeros", f"{100 * result.zero_share:.3g}%")] if result.zero_share is not None else []
    rows += [("NaN or Inf", f"{result.non_finite_count:,}")] if result.non_finite_count else []
    return rows or [("Values", "none")]


def change_summary(tensor: TensorChange) -> str:
    """Describe how a tensor changed: by a percentage of its norm, or from one shape to another."""
    if tensor.status != "changed":
        return " → ".join(format_shape(shape) for shape in (tensor.shape_a, tensor.shape_b) if shape is not None)
    return "undefined" if tensor.relative_change is None else f"{100 * tensor.relative_change:.3g}%"


def changed_tensors_table(changes: Iterable[TensorChange]) -> Table:
    rows = [(tensor.name, tensor.status, change_summary(tensor)) for tensor in changes if tensor.status != "same"]
    return Table(("Tensor", "Status", "Change"), rows)


def difference_summary(result: Difference) -> str:
    """Return a sentence that counts a diff's tensors by status."""
    if result.counts.keys() <= {"same"}:
        return f"No difference in {plural(result.counts.get('same', 0), 'tensor')}."
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(result.counts.items()))
    return f"Of {plural(sum(result.counts.values()), 'tensor')}: {counts}."


def difference_verdict(result: Difference, changes: Sequence[TensorChange]) -> tuple[str, str]:
    """Return the severity and the sentence that say how far two checkpoints differ. `changes` are the differences."""
    tensors = plural(sum(result.counts.values()), "tensor")
    if not changes:
        return "ok", "The two checkpoints hold the same weights."
    if unmatched := [each for each in changes if each.status != "changed"]:
        first = f"{unmatched[0].name} was {unmatched[0].status}"
        return "warning", f"The checkpoints differ in the names or shapes of {len(unmatched):,} of {tensors}: {first}."
    largest = max(changes, key=lambda each: each.relative_change or 0)
    extent = f", by at most {change_summary(largest)} in {largest.name}" if largest.relative_change else ""
    if undefined_count := sum(each.relative_change is None for each in changes):
        extent = f"; the relative change of {undefined_count:,} is undefined"
    return "note", f"{len(changes):,} of {tensors} changed{extent}."


def written_summary(result: WrittenCheckpoint) -> str:
    """Return a sentence on what a job wrote, and where."""
    size = format_size(sum(shard.size_bytes for shard in result.parts))
    tensors, files = plural(result.tensor_count, "tensor"), plural(len(result.parts), "file")
    return f"Wrote and verified {tensors}, {size} in {files}: {result.path}"


def update_size(module: ModuleSize) -> str:
    """Describe the norm of a module's update, and how it compares with the base weight's."""
    share = "" if module.relative is None else f", {100 * module.relative:.3g}% of ‖W‖"
    return f"‖ΔW‖ {module.norm:.3g}{share}"


def repair_summary(result: RepairReport) -> str:
    """Return a sentence on the outcome of a repair or of its preview."""
    changes = plural(len(result.changes), "change")
    if errors := len(errors_in(result.findings)):
        return f"{plural(errors, 'error')} would remain after the repair, so nothing is written."
    if result.path:
        return f"Wrote the {result.kind} with {changes}, and checked it again: {result.path}"
    if not result.changes:
        return f"The {result.kind} has no error to repair."
    return f"With {changes}, the {result.kind} has no errors."


def group_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group findings that have the same code and remedy, so that a fault in many files is shown once."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.remedy), []).append(finding)
    return list(groups.values())


def group_location(group: list[Finding]) -> str:
    """Return the file of a group of findings, or the number of files if there are several."""
    files = {each.file for each in group if each.file}
    return plural(len(files), "file") if len(files) > 1 else printable("".join(files))


def version() -> str:
    """Return the installed version of Weighbridge."""
    from importlib import metadata  # Imported late, because that takes as long as checking a small adapter.

    return metadata.version("weighbridge")
