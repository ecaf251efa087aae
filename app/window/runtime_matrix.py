"""What each runtime will do with the adapter."""

from collections.abc import Sequence

from PySide6.QtWidgets import QTextBrowser

from ...engine.results import RuntimeVerdict
from .. import text
from . import theme
from .findings_view import heading
from .widgets import as_html


class RuntimeMatrix(QTextBrowser):
    """Text, so that a server's command can be copied."""

    def __init__(self) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName("Runtimes")
        self.document().setDocumentMargin(0)

    def show_verdicts(self, verdicts: Sequence[RuntimeVerdict]) -> None:
        self.setHtml(f"<table>{''.join(map(_row, verdicts))}</table>")


def _row(verdict: RuntimeVerdict) -> str:
    why = [as_html(", ".join(verdict.reasons))] * bool(verdict.reasons)
    why += [f"<code>{as_html(verdict.command)}</code>"] if verdict.command else []
    version = f"<span style='color:{theme.colours().muted}'>{verdict.version.partition(' ')[0]}</span>"
    cells = (f"<b>{verdict.name}</b>&nbsp;{version}", heading(*text.OUTCOMES[verdict.outcome]))
    narrow = "".join(f"<td style='padding:0 14px 5px 0; white-space:nowrap'>{cell}</td>" for cell in cells)
    return f"<tr>{narrow}<td style='padding-bottom:5px'>{'<br>'.join(why)}</td></tr>"
