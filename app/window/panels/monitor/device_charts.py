"""Every GPU's memory and its processes since the window opened, or the machine's RAM if it has no GPU."""

import math
import time
from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.state.device_history import DeviceHistory, DeviceTrack
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.engine_client import EngineClient
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import as_widget, column, scroll_area
from weighbridge.engine.api.events import Done, Event, Failed
from weighbridge.engine.api.requests import WatchRam
from weighbridge.engine.util.units import format_size

from .poller import Poller
from .strip import Strip

_REDRAW_MS = 1000
_MIN_SPAN_SECONDS = 120
_MAX_IN_ONE_COLUMN = 3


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
            self._message.setText(f"{event.finding.message} {event.finding.remedy}")
        elif isinstance(event, Done):
            self.history.add_ram(time.time(), event.result)
            if self.isVisible() and not self.strips:
                self.redraw()

    @theme.redrawn
    def redraw(self) -> None:
        tracks = self.history.tracks()
        self._message.setVisible(not tracks)
        if len(tracks) != len(self.strips):
            self._make_strips(len(tracks))
        for strip, track in zip(self.strips, tracks, strict=True):
            _draw(strip, track, time.time())

    def _make_strips(self, count: int) -> None:
        for strip in self.strips:
            strip.deleteLater()
        self.strips = [Strip("Memory over time", 5, legend_below=True) for _ in range(count)]
        for number, strip in enumerate(self.strips):
            self._grid.addWidget(strip, *divmod(number, 1 if count <= _MAX_IN_ONE_COLUMN else 2))


def _draw(strip: Strip, track: DeviceTrack, now: float) -> None:
    colours, reading, history = theme.colours(), track.latest, track.peaks()
    sizes = [peaks.used_bytes for _, peaks in history]
    total_bytes = reading.total_bytes or max(*sizes, 1 << 20)
    unit, unit_bytes = plotting.size_unit(total_bytes)
    span_seconds = max(now - history[0][0], _MIN_SPAN_SECONDS)
    time_unit, unit_seconds = ("h", 3600) if span_seconds > 3 * 3600 else ("min", 60)
    ages = [(start - now) / unit_seconds for start, _ in history]
    used_bytes = reading.used_bytes or reading.reserved_bytes or 0
    strip.title.setText(f"{reading.label} · {reading.name}")
    strip.draw_line("all", ages, [size / unit_bytes for size in sizes], colours.text)
    legend = [(colours.text, "━", f"{format_size(used_bytes)} of {format_size(total_bytes)} in use")]

    palette = (colours.accent, colours.warning, colours.second, colours.muted)
    current = {(each.pid, each.name): each.used_bytes for each in reading.processes}
    processes = {f"{name} ({pid})": (pid, name) for pid, name in track.main_processes(len(palette))}
    strip.keep_only({"all", *processes})
    for colour, (title, process) in zip(palette, processes.items(), strict=False):
        heights = [peaks.processes.get(process, math.nan) / unit_bytes for _, peaks in history]
        strip.draw_line(title, ages, heights, colour)
        legend.append((colour, "━", f"{title} {format_size(size)}" if (size := current.pop(process, 0)) else title))
    legend += [
        (colours.muted, "·", f"{name} ({pid})" + (f" {format_size(size)}" if size else ""))
        for (pid, name), size in current.items()
    ]
    strip.plot.legend.show_entries(*((colour, sign, name.replace(" ", "\xa0")) for colour, sign, name in legend))

    strip.set_levels([(total_bytes / unit_bytes, colours.error, Qt.PenStyle.DotLine)])
    strip.plot.set_y_axis(plotting.round_up_axis(total_bytes / unit_bytes / 1.05), unit, steps=2)
    strip.plot.setXRange(-span_seconds / unit_seconds, 0, padding=0.04)
    ticks = plotting.whole_ticks(-span_seconds / unit_seconds, 0, most=5)
    strip.plot.getAxis("bottom").setTicks([[(age, f"−{-age} {time_unit}" if age else "now") for age, _ in ticks]])
    strip.plot.table = partial(_table, track)


def _table(track: DeviceTrack) -> Table:
    return Table(("unix_seconds", "peak_bytes"), [(start, peaks.used_bytes) for start, peaks in track.peaks()])
