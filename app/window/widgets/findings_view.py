"""The text box that shows a verdict and its findings."""

from collections.abc import Sequence
from urllib.parse import quote, unquote

from PySide6.QtCore import QSize, QUrl, Signal
from PySide6.QtGui import QCursor
from PySide6.QtWidgets import QSizePolicy, QToolTip

from weighbridge.app.present import text
from weighbridge.app.present.text import escape_html
from weighbridge.app.present.window_wording import for_window, reword
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.api.results.checkpoints import NonFinite

from .clipboard import copy_text
from .labels import tooltip
from .rich_text import RichText, severity_html

_MAX_LINKED_TENSORS, _MAX_MESSAGES_PER_GROUP = 30, 4
_MAX_CHARACTERS = 2000
_COPY_SCHEME = "copy"


class FindingsView(RichText):
    """A text box that is as tall as its text, up to `max_height` pixels."""

    tensor_clicked = Signal(object)
    """Carries the `NonFinite` of a tensor whose link was clicked."""

    def __init__(self, max_height: int = 260) -> None:
        super().__init__("Findings")
        self._max_height = max_height
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.document().documentLayout().documentSizeChanged.connect(self.updateGeometry)
        self._linked: Sequence[NonFinite] = ()
        self.anchorClicked.connect(self._on_link_clicked)

    def show_findings(
        self,
        findings: Sequence[Finding],
        *,
        verdict: tuple[str, str] | None = None,
        non_finite: Sequence[NonFinite] = (),
        changes: Sequence[Edit] = (),
        html: Sequence[str] = (),
        footer: Sequence[str] = (),
    ) -> None:
        """Show, in order: the verdict, `html`, a repair's changes, the findings, links to tensors, and `footer`.

        `verdict` is a severity and a sentence. `html` and `footer` are paragraphs of HTML that are already escaped.
        """
        self._linked = non_finite[:_MAX_LINKED_TENSORS]
        blocks = [severity_html(verdict[0], for_window(verdict[1]))] if verdict else []
        blocks += html
        blocks += (_change_html(change) for change in changes)
        blocks += map(_group_html, text.group_findings(findings))
        blocks += (
            f"<a href='#{number}' style='text-decoration:none'>{escape_html(each.tensor[:_MAX_CHARACTERS])}</a>"
            f"<br>{text.non_finite_summary(each)}"
            for number, each in enumerate(self._linked)
        )
        if len(non_finite) > _MAX_LINKED_TENSORS:
            remaining = len(non_finite) - _MAX_LINKED_TENSORS
            blocks.append(f"And {remaining:,} more tensors. Tick “Only NaN and Inf” to see them all.")
        blocks += footer
        self.show_html("".join(f"<p style='margin:0 0 9px 0; line-height:112%'>{block}</p>" for block in blocks))

    def sizeHint(self) -> QSize:
        return QSize(200, min(self._max_height, int(self.document().size().height()) + 2))

    def minimumSizeHint(self) -> QSize:
        return QSize(200, min(self.sizeHint().height(), 70))

    def _on_link_clicked(self, link: QUrl) -> None:
        if link.scheme() == _COPY_SCHEME:
            copy_text(command := unquote(link.path(QUrl.ComponentFormattingOption.FullyEncoded)))
            QToolTip.showText(QCursor.pos(), tooltip(f"Copied: {command}", wrap=True), self)
        else:
            self.tensor_clicked.emit(self._linked[int(link.fragment())])


def remedy_html(remedy: str) -> str:
    """Return a remedy in the window's terms. In a `FindingsView`, a link copies any command that carries it out."""
    words, command = reword(remedy)
    if not command:
        return escape_html(words)
    target = f"{_COPY_SCHEME}:{quote(command, safe='', errors='replace')}"
    return f"{escape_html(words)} <a href='{target}' title='{escape_html(command)}'>Copy&nbsp;the&nbsp;command</a>"


def _change_html(change: Edit) -> str:
    kind = severity_html("warning", "Lossy") if change.lossy else severity_html("ok", "Change")
    return f"{kind}&nbsp;&nbsp;{escape_html(for_window(change.description))}"


def _group_html(group: list[Finding]) -> str:
    """Return one paragraph for findings that share a code and a remedy."""
    first = group[0]
    where = " · ".join(filter(None, (first.code, text.group_location(group))))
    lines = [escape_html(for_window(each.message[:_MAX_CHARACTERS])) for each in group[:_MAX_MESSAGES_PER_GROUP]]
    if len(group) > _MAX_MESSAGES_PER_GROUP:
        remaining = len(group) - _MAX_MESSAGES_PER_GROUP
        lines.append(f"And {remaining:,} more like these.")
    return (
        f"{severity_html(first.severity, first.severity.capitalize())}&nbsp;&nbsp;"
        f"<span class='muted'>{escape_html(where)}</span><br>"
        f"{'<br>'.join(lines)}<br>→ {remedy_html(first.remedy)}"
    )
