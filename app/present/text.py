"""Words that the window and the command line share."""

import html
from collections.abc import Iterable

from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.adapters import ModuleSize, Outcome, Repaired, Spectrum
from weighbridge.engine.api.results.analysis import Difference, TensorChange, TensorStatistics
from weighbridge.engine.api.results.checkpoints import AdapterSettings, CheckReport, Inspection, NonFinite, Written
from weighbridge.engine.util.units import format_count, format_shape, format_size, plural

from .blocks import Table

SYMBOLS = {"error": "✕", "warning": "▲", "note": "●", "ok": "✓"}
"""Severity is never shown by colour alone."""
_FORMATS = {"pytorch": "PyTorch", "gguf": "GGUF", "meta": "Meta", "deepspeed-zero": "DeepSpeed ZeRO"}

_METHODS = {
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
    "faulty": ("error", "Not until mended"),
}
"""The severity of each, and its words."""


def printable(text: str) -> str:
    """Show control characters and undecodable bytes from a user's file as escapes, so that they stay text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escaped(text: str) -> str:
    """For HTML."""
    return html.escape(printable(text))


def summary(inspection: Inspection) -> list[tuple[str, str]]:
    """Labels and values, without those that are unknown."""
    model, adapter = inspection.hyperparameters, inspection.adapter or AdapterSettings()
    sizes = ", ".join(f"{format_size(size)} {dtype}" for dtype, size in inspection.bytes_by_dtype.items())
    facts = {
        "Architecture": model.architecture,
        "Method": _METHODS.get(adapter.method or "", adapter.method),
        "Rank": adapter.rank,
        "Alpha": adapter.alpha and f"{adapter.alpha:g}",
        "Parameters": format_count(inspection.parameters),
        "Tensors": f"{inspection.tensor_count:,}",
        "Layers": model.layers,
        "MLP": model.hidden and model.intermediate and f"{model.hidden:,} → {model.intermediate:,}",
        "Vocabulary": model.vocabulary and f"{model.vocabulary:,}",
        "Format": f"{_FORMATS.get(inspection.format, inspection.format)}, {plural(len(inspection.parts), 'part')}",
        "Size": sizes,
        "Base model": adapter.base_model,
    }
    return [(label, printable(str(value))) for label, value in facts.items() if value]


def bad_values(bad: NonFinite) -> str:
    kinds = (("NaN", bad.nan_count, bad.first_nan), ("Inf", bad.inf_count, bad.first_inf))
    return "; ".join(f"{count:,} {kind}, first at {format_shape(at)}" for kind, count, at in kinds if at is not None)


def bad_tensors(report: CheckReport) -> Table:
    return Table(
        ("Tensor", "Bad values", "File"), [(bad.tensor, bad_values(bad), bad.file) for bad in report.non_finite]
    )


def all_clear(report: CheckReport) -> str:
    tensors, scanned = plural(report.tensor_count, "tensor"), format_size(report.scanned_bytes)
    warnings = sum(finding.severity == "warning" for finding in report.findings)
    but = f" But see the {plural(warnings, 'warning')}." if warnings else ""
    if not report.scanned_bytes:
        return f"No errors in the structure. No values were scanned.{but}"
    return f"No errors in {tensors}, and no NaN or Inf in {scanned} of values.{but}"


def verdict(report: CheckReport) -> tuple[str, str]:
    """A severity, and a sentence."""
    errors = len(errors_in(report.findings))
    words = f"It has {plural(errors, 'error')}." if errors else all_clear(report)
    return "error" if errors else "ok", report.adapter.verdict if report.adapter else words


def spectrum(result: Spectrum) -> str:
    expert = "" if result.expert is None else f" in expert {result.expert}, the largest"
    return f"Effective rank {result.effective_rank:.1f} of {len(result.singular_values)}{expert}"


def assumptions(assumed: dict[str, int | float]) -> str:
    return ", ".join(f"{key} = {value:g}" for key, value in assumed.items())


def figures(result: TensorStatistics) -> list[tuple[str, str]]:
    numbers = {"Min": result.min, "Max": result.max, "Mean": result.mean, "Deviation": result.deviation}
    found = [(label, f"{value:.4g}") for label, value in numbers.items() if value is not None]
    found += [("Zeros", f"{100 * result.zero_share:.3g}%")] if result.zero_share is not None else []
    found += [("NaN or Inf", f"{result.non_finite_count:,}")] if result.non_finite_count else []
    return found or [("Values", "none")]


def change(tensor: TensorChange) -> str:
    if tensor.status != "changed":
        return " → ".join(format_shape(shape) for shape in (tensor.shape_a, tensor.shape_b) if shape is not None)
    return "no measure" if tensor.relative_change is None else f"{100 * tensor.relative_change:.3g}%"


def changed_tensors(changes: Iterable[TensorChange]) -> Table:
    rows = [(each.name, each.status, change(each)) for each in changes if each.status != "same"]
    return Table(("Tensor", "Status", "Change"), rows)


def difference(result: Difference) -> str:
    if result.counts.keys() <= {"same"}:
        return f"No difference in {plural(result.counts.get('same', 0), 'tensor')}."
    counts = ", ".join(f"{count:,} {status}" for status, count in sorted(result.counts.items()))
    return f"Of {plural(sum(result.counts.values()), 'tensor')}: {counts}."


def written(result: Written) -> str:
    size = format_size(sum(part.size_bytes for part in result.parts))
    tensors, files = plural(result.tensor_count, "tensor"), plural(len(result.parts), "file")
    return f"Wrote and verified {tensors}, {size} in {files}: {result.path}"


def size(module: ModuleSize) -> str:
    share = "" if module.relative is None else f", {100 * module.relative:.3g}% of ‖W‖"
    return f"‖ΔW‖ {module.norm:.3g}{share}"


def repaired(result: Repaired) -> str:
    changes = plural(len(result.changes), "change")
    if errors := len(errors_in(result.findings)):
        return f"{plural(errors, 'error')} would remain, so nothing is written."
    if result.path:
        return f"Wrote it with {changes}, and checked it again: {result.path}"
    return f"With {changes}, it has no errors." if result.changes else "It has no error to repair."


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Each broken file has its own finding, for scripts. A reader wants those with one cause and remedy together."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.remedy), []).append(finding)
    return list(groups.values())


def where(group: list[Finding]) -> str:
    return plural(len(group), "file") if len(group) > 1 else printable(group[0].file or "")


def version() -> str:
    from importlib import metadata  # It takes as long to import as a small adapter does to check.

    return metadata.version("weighbridge")
