"""The live memory strip: every device's figures, and the last minute of the selected one."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QListWidget

from ...engine.events import DeviceMemory, MemorySample, Phase
from ...engine.units import format_size
from ..memory_history import WINDOW_SECONDS, MemoryHistory
from ..text import printable
from . import charts, theme
from .bridge import Engine
from .charts import pg
from .widgets import Card, ElidedLabel, column, row

_LINES = ("used_bytes", "reserved_bytes", "allocated_bytes")


class MemoryStrip(Card):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        colours = theme.colours()
        self.history = MemoryHistory()
        self.title, self.legend = ElidedLabel("heading"), charts.legend_label()
        self.title.setText("Memory")
        self.devices, self.processes = self._side_list("Devices", 200), self._side_list("Processes on this GPU", 250)
        self.processes.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.plot = charts.plot("Memory over the last minute")
        self.plot.setXRange(-WINDOW_SECONDS, 0, padding=0.015)
        ticks = [(-age, f"−{age} s" if age else "now") for age in range(0, WINDOW_SECONDS, 10)]
        self.plot.getAxis("bottom").setTicks([ticks])

        self._line_colours = dict(zip(_LINES, (colours.accent, colours.second, colours.ok), strict=True))
        self._phase_colours = {"load": colours.muted, "forward": colours.ok, "backward": colours.warning}
        self.bands = {
            name: pg.BarGraphItem(x0=[], x1=[], height=1, pen=pg.mkPen(None), brush=theme.tint(colour, 0.6))
            for name, colour in self._phase_colours.items()
        }
        self.lines = {name: pg.PlotCurveItem(pen=charts.pen(colour)) for name, colour in self._line_colours.items()}
        self.peaks = pg.ScatterPlotItem(
            symbol="t1", size=8, pen=None, brush=colours.error, hoverable=True, tip=lambda x, y, data: data
        )
        for item in (*self.bands.values(), *self.lines.values(), self.peaks):
            self.plot.addItem(item)
        self._scale: tuple[float, str] | None = None

        body = row(self.devices, (self.plot, 1), self.processes)
        self.fill(column(row((self.title, 1), self.legend), (body, 1), spacing=2))
        self.devices.hide()
        self.processes.hide()
        self.setFixedHeight(10 * self.fontMetrics().height() + 12)
        engine.memory_sampled.connect(self._on_sample)
        engine.phase_marked.connect(self._on_phase)
        engine.peak_measured.connect(lambda peak: self.history.peaks.append(peak))

    @staticmethod
    def _side_list(name: str, width: int) -> QListWidget:
        made = QListWidget()
        made.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        made.setAccessibleName(name)
        made.setFixedWidth(width)
        return made

    def _on_phase(self, phase: Phase) -> None:
        """When the work moves to another device, the chart follows it."""
        moved = not self.history.phases or self.history.phases[-1].device != phase.device
        self.history.add_phase(phase)
        for number, device in enumerate(self.history.samples[-1].devices if moved and self.history.samples else ()):
            if device.device == phase.device:
                self.devices.setCurrentRow(number)

    def _on_sample(self, sample: MemorySample) -> None:
        self.history.add_sample(sample)
        if not sample.devices:
            return
        _fill(self.devices, [f"{device.label}   {_use(device)}" for device in sample.devices])
        self.devices.setVisible(len(sample.devices) > 1)
        if self.devices.currentRow() < 0:
            self.devices.setCurrentRow(0)
        device = sample.devices[self.devices.currentRow()]
        known_as = f" ({device.device})" if device.device not in (None, "cpu", "mps", device.label) else ""
        self.title.setText(f"{device.label}{known_as} · {device.name} · {_use(device)}")
        _fill(self.processes, [f"{_size(p.used_bytes)}   {printable(p.name)} ({p.pid})" for p in device.processes])
        self.processes.setVisible(bool(device.processes))
        self._show_legend(device)
        self._draw(device)

    def _show_legend(self, device: DeviceMemory) -> None:
        names = ("resident" if device.device == "cpu" else "whole device", "reserved", "allocated")
        lines = (
            (self._line_colours[line], "━", name if line == "used_bytes" else f"{name} {_size(getattr(device, line))}")
            for line, name in zip(_LINES, names, strict=True)
            if getattr(device, line) is not None
        )
        phases = (
            (theme.tint(colour, 0.6).name(QColor.NameFormat.HexArgb), "■", name)
            for name, colour in self._phase_colours.items()
        )
        self.legend.setText(charts.legend(*lines, (theme.colours().error, "▲", "peak"), *phases))

    def _draw(self, device: DeviceMemory) -> None:
        now, series = self.history.now_seconds, self.history.series(device.label)
        lines = {
            line: [(age, size) for age, reading in series if (size := getattr(reading, line)) is not None]
            for line in _LINES
        }
        peaks = [peak for peak in self.history.peaks if peak.device == device.device]
        peak_tops = [peak.resident_bytes + peak.peak_bytes for peak in peaks]
        largest_bytes = max([1 << 20, *peak_tops, *(size for points in lines.values() for _, size in points)])
        unit, unit_bytes = charts.size_unit(largest_bytes)
        top = charts.nice_ceiling(largest_bytes / unit_bytes)
        if (top, unit) != self._scale:
            self._scale = top, unit
            charts.set_y_axis(self.plot, top, unit, steps=2)

        for line, points in lines.items():
            self.lines[line].setData([age for age, _ in points], [size / unit_bytes for _, size in points])
        tips = [f"Allocator's peak: {format_size(peak.peak_bytes)} more than before" for peak in peaks]
        self.peaks.setData([p.at_seconds - now for p in peaks], [size / unit_bytes for size in peak_tops], data=tips)
        for name, band in self.bands.items():
            own = [phase for phase in self.history.phases if (phase.name, phase.device) == (name, device.device)]
            starts = [phase.start_seconds - now for phase in own]
            ends = [max(phase.end_seconds, phase.start_seconds + 0.08) - now for phase in own]  # At least a pixel.
            band.setOpts(x0=starts, x1=ends, y0=-0.08 * top, height=0.16 * top)


def _size(size_bytes: int | None) -> str:
    return "unknown" if size_bytes is None else format_size(size_bytes)


def _use(device: DeviceMemory) -> str:
    used_bytes = device.reserved_bytes if device.used_bytes is None else device.used_bytes
    return f"{_size(used_bytes)} of {_size(device.total_bytes)}"


def _fill(widget: QListWidget, lines: list[str]) -> None:
    """Change the rows in place, so that the selection and the scroll position stay."""
    while widget.count() > len(lines):
        widget.takeItem(widget.count() - 1)
    widget.addItems(lines[widget.count() :])
    for number, line in enumerate(lines):
        widget.item(number).setText(line)
