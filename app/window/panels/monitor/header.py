"""The top of the Monitor panel: the verdict, what it is about, and what can be done with it."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QSizePolicy

from weighbridge.app.state.monitor import MonitorState
from weighbridge.app.window.widgets.buttons import button
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.findings_view import FindingsView
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import column, row
from weighbridge.app.window.widgets.rich_text import severity_html
from weighbridge.engine.util.units import plural


class Header(Card):
    """`chooser` lists a recording's ranks or a snapshot's devices, and is hidden unless there are several."""

    fit_clicked, reload_clicked, close_clicked = Signal(), Signal(), Signal()

    def __init__(self) -> None:
        super().__init__()
        self.verdict, self.source, self.chooser = FindingsView(max_height=60), ElidedLabel("muted"), QComboBox()
        self.verdict.setAccessibleName("Verdict")
        self.chooser.setAccessibleName("Rank or device")
        self.chooser.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.fit_button = button("Plan in Fit", self.fit_clicked.emit)
        self.fit_button.setToolTip("Fill the Fit form with this run's settings, at its largest batch.")
        self.reload_button = button("Read again", self.reload_clicked.emit)
        self.close_button = button("Close", self.close_clicked.emit)
        controls = (self.chooser, self.fit_button, self.reload_button, self.close_button)
        self.set_content(row((column(self.verdict, self.source, spacing=0), 1), *controls))
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._verdict: tuple[str, str] | None = None

    def show_state(self, state: MonitorState) -> None:
        run, source = state.run, state.source
        if state.verdict != self._verdict:
            self._verdict = state.verdict
            self.verdict.show_html(severity_html(*state.verdict))
        facts = [plural(run.step_count, "step")] if run else []
        facts += ["following"] if state.is_followed and not state.problem else []
        self.source.setText(" · ".join([source.path if source else "", *facts]))
        self.fit_button.setVisible(bool(run and run.fit_settings))
        self.reload_button.setVisible(bool(source and source.text is None))
        if run:
            self._show_choices([f"Rank {rank}" for rank in run.ranks], f"Rank {run.rank}")
        else:
            self._show_choices([f"GPU {device.index}" for device in state.snapshot_devices], self.chooser.currentText())

    def _show_choices(self, titles: list[str], current: str) -> None:
        if titles != [self.chooser.itemText(number) for number in range(self.chooser.count())]:
            self.chooser.clear()
            self.chooser.addItems(titles)
        self.chooser.setCurrentText(current)
        self.chooser.setVisible(len(titles) > 1)
