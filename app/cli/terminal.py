"""Lines, tables and findings on a terminal. All goes through `Text`, so no name from a file is read as markup."""

import math
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from weighbridge.app.present import text
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.analysis import LayerPoint

_BARS = " ▁▂▃▄▅▆▇█"
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold blue"}


def line(console: Console, words: str = "", style: str = "") -> None:
    """Lines are not broken, so that a name can be copied and grepped whole."""
    console.print(Text(text.printable(words), style), soft_wrap=True)


def code(console: Console, python: str) -> None:
    line(console)
    for words in python.split("\n"):
        line(console, f"    {words}".rstrip(), "cyan")


def table(
    console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]], *, right: Sequence[int] = ()
) -> None:
    """Plain aligned columns. rich's own table would cut long names, and takes a minute over 100,000 rows."""
    cells = [headers, *([text.printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column in right else cell + padding

    header, *body = ("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells)
    line(console)
    line(console, header, "bold")
    console.file.writelines(f"{row}\n" for row in body)


def bars(values: Sequence[float]) -> str:
    top = max(values, default=0) or 1
    return "".join(_BARS[math.ceil(value / top * (len(_BARS) - 1))] for value in values)


def by_layer(console: Console, title: str, points: Sequence[LayerPoint]) -> None:
    modules: dict[str, list[float]] = {}
    for point in points:
        modules.setdefault(point.module, []).append(point.value)
    rows = (
        (module, f"{min(own):.3g}", f"{max(own):.3g}", bars(own) if len(own) > 1 else "")
        for module, own in modules.items()
    )
    table(console, (title, "Least", "Most", "By layer"), rows, right=(1, 2))
    for point in points:
        if point.outlier:
            line(console, f"Stands out: {point.tensor}, at {point.value:.3g}.", "yellow")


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
            line(console, f"  {each.message}")
        line(console, f"  {finding.remedy}", "italic")
