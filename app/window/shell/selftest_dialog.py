"""The dialog that runs the self-test on the engine, and shows its results as text for a bug report."""

from dataclasses import replace

from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from weighbridge.app.present import selftest_text, text
from weighbridge.app.present.window_wording import finding_for_window, for_window
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.forms.device_box import DeviceBox
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.clipboard import copy_text
from weighbridge.app.window.widgets.labels import code_view, label
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.progress_view import ProgressView
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.api.requests import Selftest
from weighbridge.engine.api.results.selftest import SelftestReport

_EXPLANATION = "Checks the kernels, the memory readings and the predictions on the engine's device, in about a minute."
_WIDTH_CHARACTERS, _HEIGHT_LINES = 126, 34


class SelftestDialog(QDialog):
    def __init__(self, parent: QWidget, engine: EngineClient) -> None:
        super().__init__(parent)
        self._engine = engine
        self.setWindowTitle("Self-test")
        self.device_box = DeviceBox(engine)
        self.run_button = button("Run", self.start, "primary")
        self.run_button.setDefault(True)
        self.copy_button = button("Copy", lambda: copy_text(self.report.toPlainText()))
        self.progress = ProgressView(start_button=self.run_button)
        self.verdict, self.report = label(role="heading"), code_view("The self-test's report")
        self.report.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        top = row((label(_EXPLANATION, "muted", wrap=True), 1), self.device_box, self.run_button)
        buttons = row(self.copy_button, None, button("Close", self.reject))
        body = column(top, self.progress, self.verdict, (self.report, 1), buttons, spacing=12)
        body.setContentsMargins(16, 14, 16, 14)
        self.setLayout(body)
        self._show("", "")
        self.report.ensurePolished()
        metrics = self.report.fontMetrics()
        self.resize(
            metrics.horizontalAdvance("0" * _WIDTH_CHARACTERS) + 64, _HEIGHT_LINES * metrics.lineSpacing() + 160
        )
        self.resize(self.size().boundedTo(self.screen().availableSize()))
        self.finished.connect(self.progress.abandon)

    def start(self) -> None:
        job = self._engine.submit(Selftest(self.device_box.device))
        self._show("", "")
        self.progress.track(job, "Running the self-test")
        job.done.connect(self._on_done)
        job.failed.connect(self._on_failed)
        job.cancelled.connect(lambda: self._show("Cancelled", ""))

    def _show(self, verdict: str, report: str) -> None:
        self.verdict.setText(verdict)
        self.verdict.setVisible(bool(verdict))
        self.report.setPlainText(report)
        self.copy_button.setEnabled(bool(report))

    def _on_done(self, report: SelftestReport) -> None:
        report = replace(report, findings=tuple(map(finding_for_window, report.findings)))
        symbol = text.SYMBOLS["error" if has_error(report.findings) else "ok"]
        self._show(f"{symbol} {selftest_text.verdict(report)}", "\n".join(selftest_text.lines(report)))

    def _on_failed(self, finding: Finding) -> None:
        lines = (f"{finding.severity} {finding.code}", for_window(finding.message), for_window(finding.remedy))
        self._show(f"{text.SYMBOLS['error']} The self-test could not finish", "\n".join(map(text.printable, lines)))
