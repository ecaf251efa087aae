"""Text with headings and tables, which can be selected and copied."""

from collections.abc import Container, Sequence

from PySide6.QtWidgets import QTextBrowser

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import SYMBOLS, escape_html
from weighbridge.app.window import theme


class RichText(QTextBrowser):
    """A read-only HTML view. To colour an element, give it a severity, `ok` or `muted` as its class."""

    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.document().setDocumentMargin(0)

    @theme.redrawn
    def show_html(self, html: str) -> None:
        colours = theme.colours()
        classes = {name: colours.for_severity(name) for name in SYMBOLS} | {"muted": colours.muted}
        self.document().setDefaultStyleSheet(
            "".join(f".{name} {{ color: {colour} }}" for name, colour in classes.items())
        )
        self.setHtml(html)

    def show_text(self, text: str) -> None:
        """Show plain text, escaping any HTML in it."""
        self.show_html(f"<p>{escape_html(text)}</p>")


def severity_html(severity: str, text: str) -> str:
    """Return the text in bold, with the colour and the symbol of a severity."""
    return f"<b class='{severity}'>{SYMBOLS[severity]}&nbsp;{escape_html(text)}</b>"


def table_html(table: Table, *, text_columns: Container[int] = (), bold_labels: Container[str] = ()) -> str:
    """Return a table as HTML. Its first column and the `text_columns` are aligned left, and the others right.

    A row is bold if its first cell is one of `bold_labels`.
    """

    def row_html(cells: Sequence[str], css_class: str = "") -> str:
        first, *rest = (escape_html(cell).replace("  ", "&nbsp;&nbsp;&nbsp;") for cell in cells)
        figures = "".join(
            f"<td align='{'left' if number in text_columns else 'right'}' class='{css_class}' "
            f"style='padding-left:26px'>{cell}</td>"
            for number, cell in enumerate(rest, 1)
        )
        style = " style='font-weight:600'" if cells[0] in bold_labels else ""
        return f"<tr{style}><td class='{css_class}'>{first}</td>{figures}</tr>"

    rows = (row_html(table.headers, "muted"), *map(row_html, table.rows))
    return f"<table style='margin-bottom:9px'>{''.join(rows)}</table>"
