"""What the Model and Adapter panels share: a summary, the tensor tree, and the scan with its findings."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QLayout, QSplitter, QStackedWidget, QWidget

from weighbridge.app.present import sections, text
from weighbridge.app.present.blocks import Section
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import ElidedLabel, button, column, holder, row
from weighbridge.app.window.widgets.facts import Facts
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.events import ValuesScanned
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.requests import Check, Inspect, Request
from weighbridge.engine.api.results.checkpoints import CheckReport, Inspection, NonFinite
from weighbridge.engine.util.units import format_size

from .tensor_browser import TensorBrowser
from .tensor_view import TensorView
from .write_dialog import WriteDialog


class CheckpointPanel(QStackedWidget):
    """Shows `empty` until something is opened. A subclass lays out the rest with `arrange`."""

    checked = Signal(object)
    scan_started = Signal()
    open_requested = Signal(str)
    scans_in_background = True

    def __init__(self, engine: Engine, empty: QWidget) -> None:
        super().__init__()
        self.engine = engine
        self.inspection: Inspection | None = None
        self.report: CheckReport | None = None
        self._asked: Check | None = None
        self._said: tuple[tuple[str, str], Sequence[Finding]] = ("note", ""), ()
        self.dialog: WriteDialog | None = None
        self._so_far: CheckReport | None = None
        self.title, self.path, self.facts = ElidedLabel("title"), ElidedLabel("muted"), Facts()
        self.browser, self.findings = TensorBrowser(), FindingsView()
        self.scan_progress = ProgressView(parts=self.scans_in_background)
        self.tensor_view = TensorView(engine)
        self.rescan_button = button("Check again", self.check_again)
        self.browser.row_selected.connect(self._describe)
        self.findings.bad_clicked.connect(self._select_bad)
        self._splitter = QSplitter(Qt.Orientation.Horizontal, childrenCollapsible=False, handleWidth=10)
        self._splitter.splitterMoved.connect(lambda at: self.set_share(at / self._splitter.width()))
        self.addWidget(empty)

    def arrange(
        self, actions: QLayout, right: QWidget, *, above_tree: QLayout | None = None, share: float = 0.6
    ) -> None:
        """`share` is the tree's, of the width."""
        pre_tokenizer = self._splitter
        pre_tokenizer.addWidget(
            holder(
                column(*([] if above_tree is None else [above_tree]), (self.browser, 1), self.tensor_view, spacing=10)
            )
        )
        pre_tokenizer.addWidget(right)
        self.set_share(share)
        header = row((column(self.title, self.path, spacing=0), 1), self.rescan_button, actions)
        self.addWidget(holder(column(header, self.facts, (pre_tokenizer, 1))))

    def set_share(self, share: float) -> None:
        self.share = share
        self._splitter.setSizes([round(10_000 * share), round(10_000 * (1 - share))])

    def start(self) -> None:
        self.check_again()

    def check_again(self) -> None:
        """From the headers on, since a file may have been replaced. A model on the Hub is downloaded."""
        if self.inspection and not self.is_local:
            self.scan()
        elif self.inspection:
            self._say(("warning", "Not checked since you asked again."), self._said[1])
            self.open_requested.emit(self.inspection.path)

    def request(self) -> Request[Any]:
        if not self.inspection:
            raise ValueError("Nothing is open here.")
        return self._asked or Inspect(self.inspection.path)

    def sections(self) -> list[Section]:
        if not (found := self.inspection):
            return []
        title, facts = f"{found.kind.capitalize()}: {found.name}", [("Path", found.path), *text.summary(found)]
        return [sections.checkpoint(title, facts, *self._said, self.report or self._so_far)]

    def close_checkpoint(self) -> None:
        self.inspection = self.report = self._so_far = self._asked = None
        self.scan_progress.abandon()
        self.tensor_view.dismiss()
        self.browser.show_table(TensorTable())
        self.setCurrentIndex(0)

    def show_checkpoint(self, inspection: Inspection, table: TensorTable) -> None:
        self.inspection = inspection
        self.title.setText(inspection.name)
        self.path.setText(inspection.path)
        self.facts.show_facts(text.summary(inspection))
        self.browser.show_table(table)
        self.tensor_view.dismiss()
        self.setCurrentIndex(1)
        if inspection.on_hub:
            self._offer_download(inspection)
        else:  # A file whose checksum was wrong is not sound again until that has been verified.
            self.scan(checksums=bool(self._asked and self._asked.path == inspection.path and self._asked.checksums))

    def _offer_download(self, inspection: Inspection) -> None:
        self.report = self._so_far = self._asked = None
        self.scan_progress.idle("Not downloaded", inspection.parts)
        self.rescan_button.setText(
            f"Download {format_size(sum(part.size_bytes for part in inspection.parts))} and scan"
        )
        self.rescan_button.show()
        verdict = ("note", "Only the headers were read from the Hub. Download the weights to check their values.")
        self._say(verdict, inspection.findings)

    def scan(self, *, checksums: bool = False) -> None:
        assert self.inspection
        self.report = self._so_far = None
        self.rescan_button.hide()
        self.rescan_button.setText("Check again")
        self._say(("note", "Scanning the values for NaN and Inf…"), self.inspection.findings)
        self._asked = self.check_request(self.inspection.path, checksums=checksums)
        job = self.engine.submit(self._asked, background=self.scans_in_background)
        self.scan_progress.follow(job, "Scanning")
        job.values_scanned.connect(self._on_values)
        job.done.connect(self._on_report)
        job.failed.connect(self._on_unfinished)
        job.cancelled.connect(self._on_unfinished)
        self.scan_started.emit()

    def check_request(self, path: str, *, checksums: bool) -> Check:
        return Check(path, checksums=checksums)

    def open_dialog(self, dialog: WriteDialog) -> None:
        if self.dialog:
            self.dialog.deleteLater()
        self.dialog = dialog
        dialog.open_requested.connect(self.open_requested)
        dialog.open()

    def _on_unfinished(self, *why: Finding) -> None:
        assert self.inspection
        self.rescan_button.show()
        if self._so_far:
            self._show(
                self._so_far, ("warning", "The values were scanned, but the comparison with the config did not finish.")
            )
        else:
            verdict = ("warning", "The scan did not finish, so the values are unchecked.")
            self._say(verdict, (*why, *self.inspection.findings))

    def _on_values(self, event: ValuesScanned) -> None:
        self._so_far = event.report
        self._show(event.report, ("note", "The values are scanned. Comparing names and shapes with the config…"))

    def _on_report(self, report: CheckReport) -> None:
        self.report = report
        self.rescan_button.show()
        self._show(report, text.verdict(report))
        self.checked.emit(report)

    def _say(self, verdict: tuple[str, str], findings: Sequence[Finding], bad: Sequence[NonFinite] = ()) -> None:
        self._said = verdict, findings
        self.findings.show_findings(findings, verdict=verdict, bad=bad)
        if self.inspection and not self.scan_progress.job:
            broken = {each.file for each in errors_in(findings)}
            self.scan_progress.part_bars.mark_broken(part for part in self.inspection.parts if part.file in broken)

    def _show(self, report: CheckReport, verdict: tuple[str, str]) -> None:
        self._say(verdict, report.findings, report.non_finite)
        self.browser.table.mark(report)
        self.browser.show_marks()
        if report.non_finite and self.browser.selected_row is None and not self.browser.search.text():
            self._select_bad(report.non_finite[0])

    @property
    def is_local(self) -> bool:
        return self.inspection is not None and bool(not self.inspection.on_hub or self.report or self._so_far)

    def _describe(self, table_row: int) -> None:
        if self.inspection and self.is_local:
            self.tensor_view.describe(self.inspection.path, self.browser.table.tensors[table_row])

    def select_named(self, name: str) -> None:
        if (table_row := self.browser.table.row_named(name)) is not None:
            self.browser.select_row(table_row)

    def _select_bad(self, bad: NonFinite) -> None:
        if (table_row := self.browser.table.row_of(bad)) is not None:
            self.browser.select_row(table_row)
