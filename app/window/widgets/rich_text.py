"""Text with headings and tables, which can be selected and copied."""

from collections.abc import Sequence

from PySide6.QtWidgets import QTextBrowser

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import SYMBOLS, escape_html
from weighbridge.app.window import theme


class RichText(QTextBrowser):
    """Its HTML takes colours by class: a severity, or `muted`."""

    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.document().setDocumentMargin(0)

    @theme.redrawn
    def show_html(self, html: str) -> None:
        colours = theme.colours()
        classes = {name: colours.of(name) for name in SYMBOLS} | {"muted": colours.muted}
        self.document().setDefaultStyleSheet("".join(f".{name} {{ color: {ink} }}" for name, ink in classes.items()))
        self.setHtml(html)

    def say(self, words: str) -> None:
        self.show_html(f"<p>{escape_html(words)}</p>")


def heading(severity: str, words: str) -> str:
    return f"<b class='{severity}'>{SYMBOLS[severity]}&nbsp;{escape_html(words)}</b>"


def as_table(table: Table) -> str:
    """Words at the left, and figures at the right."""

    def line(cells: Sequence[str], kind: str = "") -> str:
        first, *rest = (escape_html(cell).replace("  ", "&nbsp;&nbsp;&nbsp;") for cell in cells)
        figures = "".join(f"<td align='right' class='{kind}' style='padding-left:26px'>{cell}</td>" for cell in rest)
        return f"<tr><td class='{kind}'>{first}</td>{figures}</tr>"

    lines = (line(table.headers, "muted"), *map(line, table.rows))
    return f"<table style='margin-bottom:9px'>{''.join(lines)}</table>"
