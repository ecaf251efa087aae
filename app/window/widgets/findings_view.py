"""Findings, as a user should read them."""

from collections.abc import Sequence

from PySide6.QtCore import QSize, QUrl, Signal
from PySide6.QtWidgets import QSizePolicy

from weighbridge.app.present import text
from weighbridge.app.present.text import escape_html
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.api.results.checkpoints import NonFinite

from .rich_text import RichText, heading

_MOST_SHOWN, _MOST_FILES = 30, 4
_MOST_CHARACTERS = 2000


class FindingsView(RichText):
    bad_clicked = Signal(object)

    def __init__(self, most_height: int = 260) -> None:
        super().__init__("Findings")
        self._most_height = most_height
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.document().documentLayout().documentSizeChanged.connect(self.updateGeometry)
        self._linked: Sequence[NonFinite] = ()
        self.anchorClicked.connect(self._follow)

    def show_findings(
        self,
        findings: Sequence[Finding],
        *,
        verdict: tuple[str, str] | None = None,
        bad: Sequence[NonFinite] = (),
        changes: Sequence[Edit] = (),
        html: Sequence[str] = (),
        footer: Sequence[str] = (),
    ) -> None:
        """`verdict` is a severity and a sentence, to stand first. `html` follows it, and `footer` comes last.

        Both of those must be escaped already.
        """
        self._linked = bad[:_MOST_SHOWN]
        blocks = [heading(*verdict)] if verdict else []
        blocks += html
        blocks += (
            f"{heading('warning', 'Lossy') if c.lossy else heading('ok', 'Change')}&nbsp;&nbsp;{escape_html(c.description)}"
            for c in changes
        )
        blocks += map(_group, text.group_findings(findings))
        blocks += (
            f"<a href='#{number}' style='text-decoration:none'>{escape_html(each.tensor[:_MOST_CHARACTERS])}</a>"
            f"<br>{text.non_finite_summary(each)}"
            for number, each in enumerate(self._linked)
        )
        if len(bad) > _MOST_SHOWN:
            blocks.append(f"And {len(bad) - _MOST_SHOWN:,} more: tick “Only NaN and Inf” to see them all.")
        blocks += footer
        self.show_html("".join(f"<p style='margin:0 0 9px 0; line-height:112%'>{block}</p>" for block in blocks))

    def sizeHint(self) -> QSize:
        """As tall as its text."""
        return QSize(200, min(self._most_height, int(self.document().size().height()) + 2))

    def minimumSizeHint(self) -> QSize:
        return QSize(200, min(self.sizeHint().height(), 70))

    def _follow(self, link: QUrl) -> None:
        self.bad_clicked.emit(self._linked[int(link.fragment())])


def _group(group: list[Finding]) -> str:
    first = group[0]
    where = " · ".join(filter(None, (first.code, text.group_location(group))))
    lines = [escape_html(finding.message[:_MOST_CHARACTERS]) for finding in group[:_MOST_FILES]]
    if len(group) > _MOST_FILES:
        lines.append(f"And {len(group) - _MOST_FILES:,} more: <code>weighbridge check</code> lists them all.")
    return (
        f"{heading(first.severity, first.severity.capitalize())}&nbsp;&nbsp;"
        f"<span class='muted'>{escape_html(where)}</span><br>"
        f"{'<br>'.join(lines)}<br>→ {escape_html(first.remedy)}"
    )
