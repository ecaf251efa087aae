"""Prints lines, tables and findings. Nothing is read as rich's markup, so a name from a user's file stays text."""

import math
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from weighbridge.app.present import text
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.analysis import LayerPoint

_SPARKLINE_LEVELS = " ▁▂▃▄▅▆▇█"
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def print_line(console: Console, line: str = "", style: str = "") -> None:
    """Print a line without wrapping it, so that a long name can be copied and grepped whole."""
    console.print(Text(text.printable(line), style), soft_wrap=True)


def print_code(console: Console, code: str) -> None:
    print_line(console)
    for line in code.split("\n"):
        print_line(console, f"    {line}".rstrip(), "cyan")


def print_table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], *, right_aligned: Sequence[int] = ()
) -> None:
    """Print plain aligned columns. rich's own table would cut long names, and takes a minute for 100,000 rows."""
    cells = [headers, *([text.printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column in right_aligned else cell + padding

    header, *body = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    print_line(console)
    print_line(console, header, "bold")
    console.file.writelines(f"{row}\n" for row in body)


def sparkline(values: Sequence[float]) -> str:
    """Return a one-line bar chart of non-negative values, scaled to the largest."""
    largest = max(values, default=0) or 1
    return "".join(_SPARKLINE_LEVELS[math.ceil(value / largest * (len(_SPARKLINE_LEVELS) - 1))] for value in values)


def print_by_layer(console: Console, title: str, points: Sequence[LayerPoint]) -> None:
    """Print each module's range of values with a sparkline over the layers, and then the outliers."""
    values_by_module: dict[str, list[float]] = {}
    for point in points:
        values_by_module.setdefault(point.module, []).append(point.value)
    rows = (
        (module, f"{min(values):.3g}", f"{max(values):.3g}", sparkline(values) if len(values) > 1 else "")
        for module, values in values_by_module.items()
    )
    print_table(console, (title, "Min", "Max", "By layer"), rows, right_aligned=(1, 2))
    for point in points:
        if point.outlier:
            print_line(
                console,
                f"Outlier: {point.tensor}. Its {title.lower()}, {point.value:.3g}, is far above the layers' median.",
                "yellow",
            )


def print_findings(console: Console, findings: Iterable[Finding]) -> None:
    """Print findings. Those with the same code and remedy share one heading."""
    for group in text.group_findings(findings):
        first = group[0]
        heading = Text.assemble(
            (first.severity, _SEVERITY_STYLES[first.severity]),
            (f"  {first.code}", "bold"),
            f"  {text.group_location(group)}".rstrip(),
        )
        console.print(heading, soft_wrap=True)
        for finding in group:
            print_line(console, f"  {finding.message}")
        print_line(console, f"  {first.remedy}", "italic")
