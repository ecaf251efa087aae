"""The chart of one device's memory over the last minute, with the phases of work and the allocator's peaks."""

from PySide6.QtWidgets import QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.state.memory_history import WINDOW_SECONDS, MemoryHistory
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.charts.series_styles import COUNTERS, PHASES
from weighbridge.app.window.widgets.layouts import column
from weighbridge.engine.api.events import DeviceMemory
from weighbridge.engine.util.units import format_size

_MIN_BAND_SECONDS = 0.08  # About one pixel, so that even a very short phase is visible.
_PHASES = ("load", "forward", "backward")


class RecentMemoryChart(QWidget):
    def __init__(self, history: MemoryHistory) -> None:
        super().__init__()
        self.history = history
        self.plot = plotting.Plot("Memory over the last minute")
        self.plot.table, self.plot.tooltip_at = self._table, self._tooltip_at
        self.plot.setXRange(-WINDOW_SECONDS, 0, padding=0.015)
        ticks = [(-age, f"−{age} s" if age else "now") for age in range(0, WINDOW_SECONDS, 10)]
        self.plot.getAxis("bottom").setTicks([ticks])

        self.bands = {name: pg.BarGraphItem(x0=[], x1=[], height=1, pen=pg.mkPen(None)) for name in _PHASES}
        self.lines = {name: pg.PlotCurveItem() for name in COUNTERS}
        for item in (*self.bands.values(), *self.lines.values()):
            self.plot.addItem(item)
        self.peaks = self.plot.add_points([], [], [], symbol="t1", size=8)
        self._apply_colours()
        self._series: list[tuple[float, DeviceMemory]] = []
        self._scale: tuple[float, str] | None = None

        self.setLayout(column(self.plot))

    @theme.redrawn
    def _apply_colours(self) -> None:
        for name, line in self.lines.items():
            line.setPen(COUNTERS[name].pen())
        for name, band in self.bands.items():
            band.setOpts(brush=pg.mkColor(PHASES[name].colour))
        self.peaks.setBrush(theme.chart_colour("allocated"))

    def _table(self) -> Table:
        rows = [(round(age, 2), *(getattr(reading, line) for line in COUNTERS)) for age, reading in self._series]
        return Table(("seconds", *COUNTERS), rows)

    def _tooltip_at(self, seconds: float, _: float) -> str | None:
        if not self._series or seconds < self._series[0][0]:
            return None
        age, reading = min(self._series, key=lambda each: abs(each[0] - seconds))
        return f"{abs(age):.1f} s ago: {describe_use(reading)}"

    def _show_legend(self, device: DeviceMemory) -> None:
        names = ("resident" if device.device == "cpu" else "whole device", "reserved", "allocated")
        lines = (
            style.line_entry(name if line == "used_bytes" else f"{name} {format_size(size_bytes)}")
            for (line, style), name in zip(COUNTERS.items(), names, strict=True)
            if (size_bytes := getattr(device, line)) is not None
        )
        phases = ((PHASES[name].colour, "■", name) for name in _PHASES)
        self.plot.legend.show_entries(*lines, (theme.chart_colour("allocated"), "▲", "peak"), *phases)

    def show_device(self, device: DeviceMemory) -> None:
        self._show_legend(device)
        now, series = self.history.now_seconds, self.history.series(device.label)
        self._series = series
        lines = {
            line: [(age, size) for age, reading in series if (size := getattr(reading, line)) is not None]
            for line in COUNTERS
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


def format_known_size(size_bytes: int | None) -> str:
    return "unknown" if size_bytes is None else format_size(size_bytes)


def describe_use(device: DeviceMemory) -> str:
    """Return a text such as `3.2 GiB of 24 GiB`, with a warning if the GPU has spilled into RAM."""
    used_bytes = device.reserved_bytes if device.used_bytes is None else device.used_bytes
    spilled = f" · ⚠ {format_known_size(device.spilled_bytes)} spilled into RAM, which is far slower" * bool(
        device.spilled_bytes
    )
    return f"{format_known_size(used_bytes)} of {format_known_size(device.total_bytes)}{spilled}"
