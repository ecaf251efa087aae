"""What the Model and Adapter panels share: a summary, the tensor tree, and the scan with its findings."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QGridLayout, QLayout, QSplitter, QStackedWidget, QWidget

from ...engine.findings import Finding, has_error
from ...engine.requests import Check
from ...engine.results import CheckReport, Inspection, NonFinite
from .. import text
from ..tensor_index import TensorTable
from .bridge import Engine
from .findings_view import FindingsView
from .progress_view import ProgressView
from .tensor_browser import TensorBrowser
from .widgets import ElidedLabel, button, column, holder, label, row


class Facts(QWidget):
    """A row of values, each under its label."""

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, str] = {}
        self._grid = QGridLayout(self)
        self._grid.setHorizontalSpacing(26)
        self._grid.setVerticalSpacing(0)
        self._grid.setContentsMargins(0, 0, 0, 0)

    def show_facts(self, facts: list[tuple[str, str]]) -> None:
        self.values = dict(facts)
        while item := self._grid.takeAt(0):
            if widget := item.widget():
                widget.hide()
                widget.deleteLater()
        for number in range(self._grid.columnCount()):
            self._grid.setColumnStretch(number, 0)
        for number, (name, value) in enumerate(facts):
            # The last is the one that can be long, and takes the room that is left.
            shown = ElidedLabel("heading") if number == len(facts) - 1 else label(role="heading")
            shown.setText(value if isinstance(shown, ElidedLabel) else value[:48])
            self._grid.addWidget(label(name, "muted"), 0, number)
            self._grid.addWidget(shown, 1, number)
        self._grid.setColumnStretch(len(facts) - 1, 1)


class CheckpointPanel(QStackedWidget):
    """Shows `empty` until something is opened. A subclass lays out the rest with `arrange`."""

    checked = Signal(object)
    scans_in_background = True

    def __init__(self, engine: Engine, empty: QWidget) -> None:
        super().__init__()
        self.engine = engine
        self.inspection: Inspection | None = None
        self.report: CheckReport | None = None
        self.title, self.path, self.facts = ElidedLabel("title"), ElidedLabel("muted"), Facts()
        self.browser, self.findings = TensorBrowser(), FindingsView()
        self.scan_progress = ProgressView(parts=self.scans_in_background)
        self.rescan_button = button("Scan again", self._scan)
        self.findings.bad_clicked.connect(self._select_bad)
        self.addWidget(empty)

    def arrange(self, actions: QLayout, left: QWidget, right: QWidget) -> None:
        splitter = QSplitter(Qt.Orientation.Horizontal, childrenCollapsible=False, handleWidth=10)
        splitter.addWidget(left)
        splitter.addWidget(right)
        splitter.setSizes([6000, 4000])
        header = row((column(self.title, self.path, spacing=0), 1), self.rescan_button, actions)
        self.addWidget(holder(column(header, self.facts, (splitter, 1))))

    def show_checkpoint(self, inspection: Inspection, table: TensorTable) -> None:
        self.inspection = inspection
        self.title.setText(inspection.name)
        self.path.setText(inspection.path)
        self.facts.show_facts(text.summary(inspection))
        self.browser.show_table(table)
        self.setCurrentIndex(1)
        self._scan()

    def _scan(self) -> None:
        assert self.inspection
        self.report = None
        self.rescan_button.hide()
        self.findings.show_findings(self.inspection.findings, verdict=("note", "Scanning the values for NaN and Inf…"))
        job = self.engine.submit(Check(self.inspection.path), background=self.scans_in_background)
        self.scan_progress.follow(job, "Scanning")
        job.done.connect(self._on_report)
        job.failed.connect(self._on_unfinished)
        job.cancelled.connect(self._on_unfinished)

    def _on_unfinished(self, *why: Finding) -> None:
        assert self.inspection
        self.rescan_button.show()
        verdict = ("warning", "The scan did not finish, so the values are unchecked.")
        self.findings.show_findings((*why, *self.inspection.findings), verdict=verdict)

    def _on_report(self, report: CheckReport) -> None:
        self.report = report
        verdict = None if has_error(report.findings) else ("ok", text.all_clear(report))
        self.findings.show_findings(report.findings, verdict=verdict, bad=report.non_finite)
        self.browser.table.mark(report)
        self.browser.show_marks()
        if report.non_finite and self.browser.selected_row is None and not self.browser.search.text():
            self._select_bad(report.non_finite[0])
        self.checked.emit(report)

    def _select_bad(self, bad: NonFinite) -> None:
        if (table_row := self.browser.table.row_of(bad)) is not None:
            self.browser.select_row(table_row)
