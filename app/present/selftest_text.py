"""Formats the self-test's report as Markdown that is also readable in a terminal."""

from collections.abc import Iterator

from weighbridge.engine.api.results.selftest import Figure, SelftestCheck, SelftestReport
from weighbridge.engine.util.units import format_size

from . import text

_HEADERS = ("Check", "Figure", "Measured", "Compared with", "Allowed", "Result")


def verdict(report: SelftestReport) -> str:
    """Return a line that counts the failed, passed and skipped checks."""
    outcomes = [check.outcome for check in report.checks]
    counts = ", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("failed", "passed", "skipped") if kind in outcomes)
    return f"Self-test on {report.device.id}: {counts}"


def lines(report: SelftestReport) -> list[str]:
    """Return the whole report: the verdict, the versions, a table of the checks, and the findings."""
    packages = ", ".join(f"{name} {version or 'not installed'}" for name, version in report.packages.items())
    rows = [_HEADERS, *(row for check in report.checks for row in _rows(check))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    output = [
        verdict(report),
        "",
        f"- Weighbridge {text.version()} on {report.device.name}",
        f"- {report.system}",
        f"- {packages}",
        "",
        *(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows),
    ]
    for finding in report.findings:
        output += ["", f"{finding.severity} {finding.code}: {finding.message} {finding.remedy}"]
    return [text.printable(line) for line in output]


def _rows(check: SelftestCheck) -> Iterator[tuple[str, ...]]:
    if not check.figures:
        yield check.name, "", "", "", "", "FAILED" if check.outcome == "failed" else check.outcome
    for number, figure in enumerate(check.figures):
        result = "FAILED" if figure.fails else "passed" if figure.is_checked else ""
        measured = _format_value(figure, figure.value)
        yield (
            "" if number else check.name,
            figure.name,
            measured,
            _reference_cell(figure),
            _allowed_cell(figure),
            result,
        )


def _format_value(figure: Figure, value: float | None) -> str:
    if value is None:
        return "not finite"
    if figure.unit == "bytes":
        return format_size(value)
    return f"{value * 1000:,.1f} ms" if figure.unit == "seconds" else f"{value:.1e}"


def _reference_cell(figure: Figure) -> str:
    return "" if figure.reference is None else f"{figure.reference_name} {_format_value(figure, figure.reference)}"


def _allowed_cell(figure: Figure) -> str:
    if figure.minimum is not None and figure.maximum is not None and figure.reference:
        return f"±{figure.maximum / figure.reference - 1:.0%}"
    return "" if figure.maximum is None else f"up to {_format_value(figure, figure.maximum)}"
