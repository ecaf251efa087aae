"""The live memory strip: every device's figures, and the last minute of the selected one."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QListWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import printable
from weighbridge.app.state.memory_history import WINDOW_SECONDS, MemoryHistory
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.engine_client import Engine
from weighbridge.app.window.widgets.basic import Card, ElidedLabel, column, holder, row
from weighbridge.engine.api.events import DeviceMemory, MemorySample, Phase
from weighbridge.engine.util.units import format_size

_PHASES = ("load", "forward", "backward")
_LINES = ("used_bytes", "reserved_bytes", "allocated_bytes")


class MemoryStrip(Card):
    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self.history = MemoryHistory()
        self.title = ElidedLabel("heading")
        self.title.setText("Memory")
        self.devices, self.processes = self._side_list("Devices", 200), self._side_list("Processes on this GPU", 250)
        self.processes.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.plot = plotting.Plot("Memory over the last minute")
        self.plot.table, self.plot.tip_at = self._table, self._tip_at
        self.plot.setXRange(-WINDOW_SECONDS, 0, padding=0.015)
        ticks = [(-age, f"−{age} s" if age else "now") for age in range(0, WINDOW_SECONDS, 10)]
        self.plot.getAxis("bottom").setTicks([ticks])

        self.bands = {name: pg.BarGraphItem(x0=[], x1=[], height=1, pen=pg.mkPen(None)) for name in _PHASES}
        self.lines = {name: pg.PlotCurveItem() for name in _LINES}
        for item in (*self.bands.values(), *self.lines.values()):
            self.plot.addItem(item)
        self.peaks = self.plot.dots([], [], [], symbol="t1", size=8)
        self._dress()
        self._series: list[tuple[float, DeviceMemory]] = []
        self._scale: tuple[float, str] | None = None

        self._body = holder(row(self.devices, (self.plot, 1), self.processes))
        self.fill(column(row((self.title, 1), self.plot.legend), self._body, spacing=2))
        self.devices.hide()
        self.processes.hide()
        self._body.setFixedHeight(7 * self.fontMetrics().height() + 4)
        engine.memory_sampled.connect(self._on_sample)
        engine.phase_marked.connect(self._on_phase)
        engine.peak_measured.connect(lambda peak: self.history.peaks.append(peak))

    def give_way(self, spare_pixels: int) -> None:
        """The chart goes when the panels are short of height, and comes back when there is room. The figures stay."""
        if self.isVisible():
            self._body.setVisible(spare_pixels >= (0 if self._body.isVisible() else self._body.height() + 2))
            self.plot.legend.setVisible(self._body.isVisible())

    @theme.redrawn
    def _dress(self) -> None:
        colours = theme.colours()
        self._line_colours = dict(zip(_LINES, (colours.accent, colours.second, colours.ok), strict=True))
        self._phase_colours = dict(zip(_PHASES, (colours.muted, colours.ok, colours.warning), strict=True))
        for name, colour in self._line_colours.items():
            self.lines[name].setPen(plotting.pen(colour))
        for name, colour in self._phase_colours.items():
            self.bands[name].setOpts(brush=theme.tint(colour, 0.6))
        self.peaks.setBrush(colours.error)

    def _table(self) -> Table:
        rows = [(round(age, 2), *(getattr(reading, line) for line in _LINES)) for age, reading in self._series]
        return Table(("seconds", *_LINES), rows)

    def _tip_at(self, seconds: float, _: float) -> str | None:
        if not self._series or seconds < self._series[0][0]:
            return None
        age, reading = min(self._series, key=lambda each: abs(each[0] - seconds))
        return f"{abs(age):.1f} s ago: {_use(reading)}"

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
        if not (sample.devices and self.isVisible()):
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
        self.plot.legend.show_keys(*lines, (theme.colours().error, "▲", "peak"), *phases)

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
        top = plotting.nice_ceiling(largest_bytes / unit_bytes)
        if (top, unit) != self._scale:
            self._scale = top, unit
            self.plot.set_y_axis(top, unit, steps=2)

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
    spilled = f" · ⚠ {_size(device.spilled_bytes)} spilled into RAM, which is far slower" * bool(device.spilled_bytes)
    return f"{_size(used_bytes)} of {_size(device.total_bytes)}{spilled}"


def _fill(widget: QListWidget, lines: list[str]) -> None:
    """Change the rows in place, so that the selection and the scroll position stay."""
    while widget.count() > len(lines):
        widget.takeItem(widget.count() - 1)
    widget.addItems(lines[widget.count() :])
    for number, line in enumerate(lines):
        widget.item(number).setText(line)
