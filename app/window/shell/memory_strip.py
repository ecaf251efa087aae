"""The strip below the panels that shows every device's memory use, and charts the selected one's last minute."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QListWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import printable
from weighbridge.app.state.memory_history import WINDOW_SECONDS, MemoryHistory
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.labels import ElidedLabel
from weighbridge.app.window.widgets.layouts import as_widget, column, row
from weighbridge.engine.api.events import DeviceMemory, MemorySample, Phase
from weighbridge.engine.util.units import format_size

_MIN_BAND_SECONDS = 0.08  # About one pixel, so that even a very short phase is visible.
_PHASES = ("load", "forward", "backward")
_LINES = ("used_bytes", "reserved_bytes", "allocated_bytes")


class MemoryStrip(Card):
    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self.history = MemoryHistory()
        self.title = ElidedLabel("heading")
        self.title.setText("Memory")
        self.devices, self.processes = self._side_list("Devices", 200), self._side_list("Processes on this GPU", 250)
        self.processes.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.plot = plotting.Plot("Memory over the last minute")
        self.plot.table, self.plot.tooltip_at = self._table, self._tooltip_at
        self.plot.setXRange(-WINDOW_SECONDS, 0, padding=0.015)
        ticks = [(-age, f"−{age} s" if age else "now") for age in range(0, WINDOW_SECONDS, 10)]
        self.plot.getAxis("bottom").setTicks([ticks])

        self.bands = {name: pg.BarGraphItem(x0=[], x1=[], height=1, pen=pg.mkPen(None)) for name in _PHASES}
        self.lines = {name: pg.PlotCurveItem() for name in _LINES}
        for item in (*self.bands.values(), *self.lines.values()):
            self.plot.addItem(item)
        self.peaks = self.plot.add_points([], [], [], symbol="t1", size=8)
        self._apply_colours()
        self._series: list[tuple[float, DeviceMemory]] = []
        self._scale: tuple[float, str] | None = None

        self._body = as_widget(row(self.devices, (self.plot, 1), self.processes))
        self.set_content(column(row((self.title, 1), self.plot.legend), self._body, spacing=2))
        self.devices.hide()
        self.processes.hide()
        self._body.setFixedHeight(7 * self.fontMetrics().height() + 4)
        engine.memory_sampled.connect(self._on_sample)
        engine.phase_marked.connect(self._on_phase)
        engine.peak_measured.connect(lambda peak: self.history.peaks.append(peak))

    def fit_to(self, spare_pixels: int) -> None:
        """Hide the chart if the window is too short for the panels, and show it again when there is room.

        `spare_pixels` is the panels' height beyond their minimum. The strip's title line always stays visible.
        """
        if self.isVisible():
            self._body.setVisible(spare_pixels >= (0 if self._body.isVisible() else self._body.height() + 2))
            self.plot.legend.setVisible(self._body.isVisible())

    @theme.redrawn
    def _apply_colours(self) -> None:
        colours = theme.colours()
        self._line_colours = {name: colours.for_counter(name) for name in _LINES}
        self._phase_colours = {name: colours.for_phase(name) for name in _PHASES}
        for name, colour in self._line_colours.items():
            self.lines[name].setPen(plotting.pen(colour))
        for name, colour in self._phase_colours.items():
            self.bands[name].setOpts(brush=theme.translucent(colour, 0.6))
        self.peaks.setBrush(colours.error)

    def _table(self) -> Table:
        rows = [(round(age, 2), *(getattr(reading, line) for line in _LINES)) for age, reading in self._series]
        return Table(("seconds", *_LINES), rows)

    def _tooltip_at(self, seconds: float, _: float) -> str | None:
        if not self._series or seconds < self._series[0][0]:
            return None
        age, reading = min(self._series, key=lambda each: abs(each[0] - seconds))
        return f"{abs(age):.1f} s ago: {_describe_use(reading)}"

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
        _set_rows(self.devices, [f"{device.label}   {_describe_use(device)}" for device in sample.devices])
        self.devices.setVisible(len(sample.devices) > 1)
        if self.devices.currentRow() < 0:
            self.devices.setCurrentRow(0)
        device = sample.devices[self.devices.currentRow()]
        torch_name = f" ({device.device})" if device.device not in (None, "cpu", "mps", device.label) else ""
        self.title.setText(f"{device.label}{torch_name} · {device.name} · {_describe_use(device)}")
        _set_rows(
            self.processes,
            [f"{_format_known_size(p.used_bytes)}   {printable(p.name)} ({p.pid})" for p in device.processes],
        )
        self.processes.setVisible(bool(device.processes))
        self._show_legend(device)
        self._draw(device)

    def _show_legend(self, device: DeviceMemory) -> None:
        names = ("resident" if device.device == "cpu" else "whole device", "reserved", "allocated")
        lines = (
            (
                self._line_colours[line],
                "━",
                name if line == "used_bytes" else f"{name} {_format_known_size(getattr(device, line))}",
            )
            for line, name in zip(_LINES, names, strict=True)
            if getattr(device, line) is not None
        )
        phases = (
            (theme.translucent(colour, 0.6).name(QColor.NameFormat.HexArgb), "■", name)
            for name, colour in self._phase_colours.items()
        )
        self.plot.legend.show_entries(*lines, (theme.colours().error, "▲", "peak"), *phases)

    def _draw(self, device: DeviceMemory) -> None:
        now, series = self.history.now_seconds, self.history.series(device.label)
        self._series = series
        lines = {
            line: [(age, size) for age, reading in series if (size := getattr(reading, line)) is not None]
            for line in _LINES
        }
        peaks = [peak for peak in self.history.peaks if peak.device == device.device]
        peak_tops = [peak.resident_bytes + peak.peak_bytes for peak in peaks]
        largest_bytes = max([1 << 20, *peak_tops, *(size for points in lines.values() for _, size in points)])
        unit, unit_bytes = plotting.size_unit(largest_bytes)
        top = plotting.round_up_axis(largest_bytes / unit_bytes)
        if (top, unit) != self._scale:
            self._scale = top, unit
            self.plot.set_y_axis(top, unit, steps=2)

        for line, points in lines.items():
            self.lines[line].setData([age for age, _ in points], [size / unit_bytes for _, size in points])
        tips = [f"Allocator's peak: {format_size(peak.peak_bytes)} above what was in use" for peak in peaks]
        self.peaks.setData([p.at_seconds - now for p in peaks], [size / unit_bytes for size in peak_tops], data=tips)
        for name, band in self.bands.items():
            phases = [phase for phase in self.history.phases if (phase.name, phase.device) == (name, device.device)]
            starts = [phase.start_seconds - now for phase in phases]
            ends = [max(phase.end_seconds, phase.start_seconds + _MIN_BAND_SECONDS) - now for phase in phases]
            band.setOpts(x0=starts, x1=ends, y0=-0.08 * top, height=0.16 * top)


def _format_known_size(size_bytes: int | None) -> str:
    return "unknown" if size_bytes is None else format_size(size_bytes)


def _describe_use(device: DeviceMemory) -> str:
    """Return a text such as `3.2 GiB of 24 GiB`, with a warning if the GPU has spilled into RAM."""
    used_bytes = device.reserved_bytes if device.used_bytes is None else device.used_bytes
    spilled = f" · ⚠ {_format_known_size(device.spilled_bytes)} spilled into RAM, which is far slower" * bool(
        device.spilled_bytes
    )
    return f"{_format_known_size(used_bytes)} of {_format_known_size(device.total_bytes)}{spilled}"


def _set_rows(widget: QListWidget, lines: list[str]) -> None:
    """Set a list's rows by editing them in place, so that its selection and scroll position are kept."""
    while widget.count() > len(lines):
        widget.takeItem(widget.count() - 1)
    widget.addItems(lines[widget.count() :])
    for number, line in enumerate(lines):
        widget.item(number).setText(line)
