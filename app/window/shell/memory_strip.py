"""The strip below the panels that shows every device's memory use, and charts the selected one's last minute."""

from functools import cached_property

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget

from weighbridge.app.present.text import printable
from weighbridge.app.state.memory_history import MemoryHistory
from weighbridge.app.window.charts import plotting, preloading
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.engine.api.events import MemorySample, Phase

from .recent_memory_chart import RecentMemoryChart, describe_use, format_known_size


class MemoryStrip(Card):
    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self.history = MemoryHistory()
        self.title = ElidedLabel("heading")
        self.title.setText("Memory")
        self.devices, self.processes = self._side_list("Devices", 200), self._side_list("Processes on this GPU", 250)
        self.processes.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self._legend_row, self._chart_place = row(), row()
        self._legend_place = as_widget(self._legend_row)
        self._body = as_widget(row(self.devices, (as_widget(self._chart_place), 1), self.processes))
        self.set_content(column(row((self.title, 1), self._legend_place), self._body, spacing=2))
        self.devices.hide()
        self.processes.hide()
        self._body.setFixedHeight(7 * self.fontMetrics().height() + 4)
        engine.memory_sampled.connect(self._on_sample)
        engine.phase_marked.connect(self._on_phase)
        engine.peak_measured.connect(lambda peak: self.history.peaks.append(peak))
        preloading.build_in_turn(self, lambda: self.chart)

    @cached_property
    def chart(self) -> RecentMemoryChart:
        """The chart. It is added just after the window is up, when the chart library has been loaded."""
        self._chart_place.addWidget(chart := RecentMemoryChart(self.history))
        self._legend_row.addWidget(chart.plot.legend)
        return chart

    @property
    def plot(self) -> "plotting.Plot":
        return self.chart.plot

    def fit_to(self, spare_pixels: int) -> None:
        """Hide the chart if the window is too short for the panels, and show it again when there is room.

        `spare_pixels` is the panels' height beyond their minimum. The strip's title line always stays visible.
        """
        if self.isVisible():
            self._body.setVisible(spare_pixels >= (0 if self._body.isVisible() else self._body.height() + 2))
            self._legend_place.setVisible(self._body.isVisible())

    @staticmethod
    def _side_list(name: str, width: int) -> QListWidget:
        view = QListWidget()
        view.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        view.setAccessibleName(name)
        view.setFixedWidth(width)
        return view

    def _on_phase(self, phase: Phase) -> None:
        """Record a phase of work. If the work has moved to another device, select that device."""
        moved = not self.history.phases or self.history.phases[-1].device != phase.device
        self.history.add_phase(phase)
        for number, device in enumerate(self.history.samples[-1].devices if moved and self.history.samples else ()):
            if device.device == phase.device:
                self.devices.setCurrentRow(number)

    def _on_sample(self, sample: MemorySample) -> None:
        self.history.add_sample(sample)
        if not (sample.devices and self.isVisible()):
            return
        _set_rows(self.devices, [f"{device.label}   {describe_use(device)}" for device in sample.devices])
        self.devices.setVisible(len(sample.devices) > 1)
        if self.devices.currentRow() < 0:
            self.devices.setCurrentRow(0)
        device = sample.devices[self.devices.currentRow()]
        torch_name = f" ({device.device})" if device.device not in (None, "cpu", "mps", device.label) else ""
        self.title.setText(f"{device.label}{torch_name} · {device.name} · {describe_use(device)}")
        _set_rows(
            self.processes,
            [f"{format_known_size(p.used_bytes)}   {printable(p.name)} ({p.pid})" for p in device.processes],
        )
        self.processes.setVisible(bool(device.processes))
        if preloading.is_loaded():
            self.chart.show_device(device)


def _set_rows(widget: QListWidget, lines: list[str]) -> None:
    """Set a list's rows by editing them in place, so that its selection and scroll position are kept."""
    while widget.count() > len(lines):
        widget.takeItem(widget.count() - 1)
    widget.addItems(lines[widget.count() :])
    for number, line in enumerate(lines):
        widget.item(number).setText(line)
