"""The Runtimes tab: whether each serving runtime loads the adapter, refuses it or silently changes it."""

from collections.abc import Sequence

from weighbridge.app.present import text
from weighbridge.app.present.text import escape_html
from weighbridge.app.window.widgets.rich_text import RichText, severity_html
from weighbridge.engine.api.results.adapters import RuntimeVerdict


class RuntimeTable(RichText):
    """A table that says whether each serving runtime, such as vLLM, can load the adapter.

    It is rich text rather than a table widget, so that a server's command can be selected and copied.
    """

    def __init__(self) -> None:
        super().__init__("Runtimes")

    def show_verdicts(self, verdicts: Sequence[RuntimeVerdict]) -> None:
        self.show_html(f"<table>{''.join(map(_row_html, verdicts))}</table>")


def _row_html(verdict: RuntimeVerdict) -> str:
    details = [escape_html(", ".join(verdict.reasons))] if verdict.reasons else []
    details += [f"<code>{escape_html(verdict.command)}</code>"] if verdict.command else []
    version = f"<span class='muted'>{verdict.version.partition(' ')[0]}</span>"
    cells = (f"<b>{verdict.name}</b>&nbsp;{version}", severity_html(*text.OUTCOMES[verdict.outcome]))
    narrow = "".join(f"<td style='padding:0 14px 5px 0; white-space:nowrap'>{cell}</td>" for cell in cells)
    return f"<tr>{narrow}<td style='padding-bottom:5px'>{'<br>'.join(details)}</td></tr>"
