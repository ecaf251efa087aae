"""Findings, as a user should read them."""

from collections.abc import Callable, Iterable, Sequence

from PySide6.QtCore import QSize, QUrl, Signal
from PySide6.QtWidgets import QSizePolicy, QTextBrowser

from ...engine.findings import Finding
from ...engine.results import Edit, NonFinite
from .. import text
from . import theme
from .widgets import Card, as_html, button, column, row

_MOST_SHOWN, _MOST_FILES = 30, 4
_MOST_CHARACTERS = 2000


class RichText(QTextBrowser):
    """Its HTML takes colours by class: a severity, or `muted`."""

    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.document().setDocumentMargin(0)

    @theme.redrawn
    def show_html(self, html: str) -> None:
        colours = theme.colours()
        classes = {name: colours.of(name) for name in text.SYMBOLS} | {"muted": colours.muted}
        self.document().setDefaultStyleSheet("".join(f".{name} {{ color: {ink} }}" for name, ink in classes.items()))
        self.setHtml(html)

    def say(self, words: str) -> None:
        self.show_html(f"<p>{as_html(words)}</p>")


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
    ) -> None:
        """`verdict` is a severity and a sentence, to stand first. `html` follows it, and must be escaped already."""
        self._linked = bad[:_MOST_SHOWN]
        blocks = [heading(*verdict)] if verdict else []
        blocks += html
        blocks += (
            f"{heading('warning', 'Lossy') if c.lossy else heading('ok', 'Change')}&nbsp;&nbsp;{as_html(c.description)}"
            for c in changes
        )
        blocks += map(_group, text.grouped(findings))
        blocks += (
            f"<a href='#{number}' style='text-decoration:none'>{as_html(each.tensor[:_MOST_CHARACTERS])}</a>"
            f"<br>{text.bad_values(each)}"
            for number, each in enumerate(self._linked)
        )
        if len(bad) > _MOST_SHOWN:
            blocks.append(f"And {len(bad) - _MOST_SHOWN:,} more: tick “Only NaN and Inf” to see them all.")
        self.show_html("".join(f"<p style='margin:0 0 9px 0; line-height:112%'>{block}</p>" for block in blocks))

    def sizeHint(self) -> QSize:
        """As tall as its text."""
        return QSize(200, min(self._most_height, int(self.document().size().height()) + 2))

    def minimumSizeHint(self) -> QSize:
        return QSize(200, min(self.sizeHint().height(), 70))

    def _follow(self, link: QUrl) -> None:
        self.bad_clicked.emit(self._linked[int(link.fragment())])


def heading(severity: str, words: str) -> str:
    return f"<b class='{severity}'>{text.SYMBOLS[severity]}&nbsp;{as_html(words)}</b>"


def as_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Words at the left, and figures at the right."""

    def line(cells: Sequence[str], kind: str = "") -> str:
        first, *rest = (as_html(cell).replace("  ", "&nbsp;&nbsp;&nbsp;") for cell in cells)
        figures = "".join(f"<td align='right' class='{kind}' style='padding-left:26px'>{cell}</td>" for cell in rest)
        return f"<tr><td class='{kind}'>{first}</td>{figures}</tr>"

    lines = (line(headers, "muted"), *map(line, rows))
    return f"<table style='margin-bottom:9px'>{''.join(lines)}</table>"


def _group(group: list[Finding]) -> str:
    first = group[0]
    where = " · ".join(filter(None, (first.code, text.where(group))))
    lines = [as_html(finding.message[:_MOST_CHARACTERS]) for finding in group[:_MOST_FILES]]
    if len(group) > _MOST_FILES:
        lines.append(f"And {len(group) - _MOST_FILES:,} more: <code>weighbridge check</code> lists them all.")
    return (
        f"{heading(first.severity, first.severity.capitalize())}&nbsp;&nbsp;"
        f"<span class='muted'>{as_html(where)}</span><br>"
        f"{'<br>'.join(lines)}<br>→ {as_html(first.remedy)}"
    )


class Notice(Card):
    """A failure that belongs to no panel's results. It stays until dismissed, and blocks nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.finding: Finding | None = None
        self.view = FindingsView(most_height=120)
        self.fill(row((self.view, 1), column(button("Dismiss", self.dismiss), None)))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        self.hide()

    def tell(self, finding: Finding) -> None:
        self.finding = finding
        self.view.show_findings([finding])
        self.show()

    def dismiss(self) -> None:
        self.finding = None
        self.hide()


Tell = Callable[[Finding], None]
