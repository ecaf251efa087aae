"""Every GPU's memory and its processes since the window opened, or the machine's RAM if it has no GPU."""

import math
import time
from collections.abc import Iterator
from functools import partial

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.window_wording import for_window
from weighbridge.app.state.device_history import DeviceHistory, DeviceTrack, Process
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting, preloading
from weighbridge.app.window.charts.series_styles import COUNTERS, Style
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, scroll_area
from weighbridge.engine.api.events import DeviceMemory, Done, Event, Failed
from weighbridge.engine.api.requests import WatchRam
from weighbridge.engine.util.units import format_size

from .poller import Poller
from .strip import Strip

_REDRAW_MS = 1000
_MIN_SPAN_SECONDS = 120
_MAX_IN_ONE_COLUMN, _MAX_PROCESS_LINES = 3, 4


class DeviceCharts(QWidget):
    """A chart for each device. GPUs are recorded from start-up on, and RAM from when this is first shown."""

    def __init__(self, engine: EngineClient) -> None:
        super().__init__()
        self.history = DeviceHistory()
        self.strips: list[Strip] = []
        self._grid, self._message = QGridLayout(), label("Waiting for the engine's first reading…", "muted", wrap=True)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self.setLayout(column(self._message, (scroll_area(as_widget(self._grid)), 1)))
        self._timer = QTimer(self, interval=_REDRAW_MS)
        self._timer.timeout.connect(self.redraw)
        self._ram_poller = Poller(self, engine, WatchRam, is_brief=True)
        self._ram_poller.received.connect(self._on_ram_event)
        engine.memory_sampled.connect(lambda sample: self.history.add_sample(time.time(), sample))
        engine.host_changed.connect(self._forget)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._timer.start()
        self.redraw()
        if not self.history.gpus:
            self._ram_poller.start()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self._timer.stop()

    def _forget(self) -> None:
        self.history = DeviceHistory()
        self._ram_poller.start()

    def _on_ram_event(self, event: Event) -> None:
        if self.history.gpus:
            self._ram_poller.stop()
        elif isinstance(event, Failed):
            self._message.setText(for_window(f"{event.finding.message} {event.finding.remedy}"))
        elif isinstance(event, Done):
            self.history.add_ram(time.time(), event.result)
            if self.isVisible() and not self.strips:
                self.redraw()

    @theme.redrawn
    def redraw(self) -> None:
        tracks = self.history.tracks() if preloading.is_loaded() else []
        self._message.setVisible(not tracks)
        if len(tracks) != len(self.strips):
            self._make_strips(len(tracks))
        for strip, track in zip(self.strips, tracks, strict=True):
            _draw(strip, track, time.time())

    def _make_strips(self, count: int) -> None:
        for strip in self.strips:
            strip.deleteLater()
        self.strips = [Strip("Memory over time", 6, legend_below=True) for _ in range(count)]
        for number, strip in enumerate(self.strips):
            self._grid.addWidget(strip, *divmod(number, 1 if count <= _MAX_IN_ONE_COLUMN else 2))


def _draw(strip: Strip, track: DeviceTrack, now: float) -> None:
    """Draw one device. The vertical axis is the share of its memory."""
    in_use, reading, history = COUNTERS["used_bytes"], track.latest, track.peaks()
    total_bytes = reading.total_bytes or max(1 << 20, *(peaks.used_bytes for _, peaks in history))
    span_seconds = max(now - history[0][0], _MIN_SPAN_SECONDS)
    time_unit, unit_seconds = ("h", 3600) if span_seconds > 3 * 3600 else ("min", 60)
    ages = [(start - now) / unit_seconds for start, _ in history]

    process_styles = {process: Style("other", n) for n, process in enumerate(track.main_processes(_MAX_PROCESS_LINES))}
    strip.keep_only({"all", *map(_title, process_styles)})
    strip.draw_line("all", ages, [peaks.used_bytes / total_bytes for _, peaks in history], in_use.colour)
    for process, style in process_styles.items():
        heights = [peaks.processes.get(process, math.nan) / total_bytes for _, peaks in history]
        strip.draw_line(_title(process), ages, heights, style.colour, style.dashes)

    used = f"{format_size(reading.used_bytes or reading.reserved_bytes or 0)} of {format_size(total_bytes)}"
    strip.title.setText(f"{reading.label} · {reading.name}")
    strip.plot.legend.show_entries(in_use.line_entry(used), *_process_entries(reading, process_styles))
    strip.plot.getAxis("left").setTicks([[(0, "0"), (1, format_size(total_bytes))]])
    strip.plot.setRange(xRange=(-1.04 * span_seconds / unit_seconds, 0.05 * span_seconds / unit_seconds), padding=0)
    strip.plot.setYRange(0, 1, padding=0.14)
    ticks = plotting.whole_ticks(-span_seconds / unit_seconds, 0, most=5)
    strip.plot.getAxis("bottom").setTicks([[(age, f"−{-age} {time_unit}" if age else "now") for age, _ in ticks]])
    strip.plot.table = partial(_table, track)


def _process_entries(reading: DeviceMemory, line_styles: dict[Process, Style]) -> Iterator[plotting.LegendEntry]:
    """Yield a legend entry for each process that has a line, and for each other one that is running."""
    running = {(each.pid, each.name): each.used_bytes for each in reading.processes}
    for process in dict.fromkeys((*line_styles, *running)):
        size = format_size(size_bytes) if (size_bytes := running.get(process)) else ""
        name = f"{_title(process)} {size if process in running else 'earlier'}".rstrip()
        yield line_styles[process].line_entry(name) if process in line_styles else (theme.colours().muted, "·", name)


def _title(process: Process) -> str:
    pid, name = process
    return f"{name} ({pid})"


def _table(track: DeviceTrack) -> Table:
    return Table(("unix_seconds", "peak_bytes"), [(start, peaks.used_bytes) for start, peaks in track.peaks()])
