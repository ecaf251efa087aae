"""Results, laid out for a terminal. Everything goes through `Text`, so no name from a file is read as markup."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ...engine.findings import Finding, has_error
from ...engine.recommend import IMPORT_LINE, why_none
from ...engine.results import CheckReport, Inspection, SamplePaths, SweepPoint, SweepReport, TensorInfo
from ...engine.units import format_shape, format_size, plural
from .. import text

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def _line(console: Console, words: str = "", style: str = "") -> None:
    """Lines are not broken, so that a name can be copied and grepped whole."""
    console.print(Text(text.printable(words), style), soft_wrap=True)


def _table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], *, right: Sequence[int] = ()
) -> None:
    """Plain aligned columns. rich's own table would cut long names, and takes a minute over 100,000 rows."""
    cells = [headers, *([text.printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column in right else cell + padding

    header, *body = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    _line(console)
    _line(console, header, "bold")
    console.file.writelines(f"{line}\n" for line in body)


def findings(console: Console, found: Iterable[Finding]) -> None:
    for group in text.grouped(found):
        finding = group[0]
        heading = Text.assemble(
            (finding.severity, _SEVERITY_STYLES[finding.severity]),
            (f"  {finding.code}", "bold"),
            f"  {text.where(group)}".rstrip(),
        )
        console.print(heading, soft_wrap=True)
        for each in group:
            _line(console, f"  {each.message}")
        _line(console, f"  {finding.remedy}", "italic")


def inspection(console: Console, result: Inspection, tensors: Sequence[TensorInfo]) -> None:
    _line(console, result.name, "bold")
    for label, value in text.summary(result):
        _line(console, f"  {label:<14}{value}")
    parts = ((p.file, format_size(p.size_bytes), f"{p.tensor_count:,}", p.fault or "ok") for p in result.parts)
    _table(console, ("Part", "Size", "Tensors", "Header"), parts, right=(1, 2))
    if tensors:
        rows = (
            (t.name, format_shape(t.shape), t.dtype, "tied" if t.tied_to else format_size(t.size_bytes))
            for t in tensors
        )
        _table(console, ("Tensor", "Shape", "Type", "Size"), rows, right=(3,))
    if result.findings:
        _line(console)
        findings(console, result.findings)


def check(console: Console, report: CheckReport) -> None:
    findings(console, report.findings)
    if report.non_finite:
        rows = ((bad.tensor, text.bad_values(bad), bad.file) for bad in report.non_finite)
        _table(console, ("Tensor", "Bad values", "File"), rows)
    if report.findings:
        _line(console)
    if has_error(report.findings):
        errors = sum(finding.severity == "error" for finding in report.findings)
        _line(console, f"{report.name}: {plural(errors, 'error')}.", "bold red")
    else:
        _line(console, f"{report.name}: {text.all_clear(report)}", "green")


def sweep(console: Console, report: SweepReport) -> None:
    setup, baseline, advice = report.setup, report.baseline, report.recommended

    def row(point: SweepPoint) -> tuple[str, ...]:
        chunk = f"{point.chunk_tokens:,}" if point.chunk_tokens else "untiled"
        if not (point.peak_bytes and point.seconds and point.seconds_min and point.seconds_max):
            return chunk, "–", format_size(point.predicted_bytes), "–", "", "", "", "out of memory"
        notes = {
            "recommended": advice is not None and advice.chunk_tokens == point.chunk_tokens,
            "auto": point.chunk_tokens == setup.auto_chunk_tokens,
            "over budget": report.budget_bytes is not None and point.peak_bytes > report.budget_bytes,
        }
        return (
            chunk,
            format_size(point.peak_bytes),
            format_size(point.predicted_bytes),
            f"{setup.tokens / point.seconds:,.0f}",
            f"±{(point.seconds_max - point.seconds_min) / point.seconds / 2:.0%}",
            f"{point.peak_bytes / baseline.peak_bytes:.2f}×" if baseline.peak_bytes else "",
            f"{baseline.seconds / point.seconds:.2f}×" if baseline.seconds else "",
            ", ".join(note for note, applies in notes.items() if applies),
        )

    _line(console, text.sweep_title(setup), "bold")
    headers = ("Chunk", "Peak", "Predicted", "Tokens/s", "Spread", "Memory", "Speed", "")
    _table(console, headers, map(row, (baseline, *report.points)), right=range(7))
    _line(console)
    findings(console, report.findings)
    if has_error(report.findings):
        return
    if advice is None:
        _line(console, why_none(baseline, report.budget_bytes), "bold yellow")
        return
    chosen = next(point for point in report.points if point.chunk_tokens == advice.chunk_tokens)
    _line(console, f"Use chunks of {plural(advice.chunk_tokens, 'token')}: {text.against_untiled(chosen, baseline)}.")
    _line(console, advice.reason)
    _line(console)
    _line(console, f"    {IMPORT_LINE}", "cyan")
    _line(console, f"    {advice.python}", "cyan")


def sample(console: Console, paths: SamplePaths) -> None:
    _line(console, f"model           {paths.model}")
    _line(console, f"sound adapter   {paths.sound_adapter}")
    _line(console, f"broken adapter  {paths.broken_adapter}")
