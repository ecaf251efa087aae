"""A job's progress: one bar overall, with rate, time left and Cancel, and one bar for each part."""

import time
from collections import deque
from collections.abc import Iterable

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import QListWidget, QProgressBar, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from weighbridge.app.present.text import SYMBOLS, printable
from weighbridge.app.window import theme
from weighbridge.app.window.engine_client import JobHandle
from weighbridge.engine.api.events import (
    BytesDone,
    PointMeasured,
    ShardFinished,
    ShardsPlanned,
    ShardStarted,
    Status,
    StepsDone,
)
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.util.units import format_size, plural

from .basic import ElidedLabel, button, column, row

_STEPS = 1000
_RATE_WINDOW_SECONDS = 5.0
_FINISHED = {
    "Downloading": "Downloaded",
    "Reading headers": "Listed",
    "Scanning": "Scanned",
    "Loading": "Loaded",
    "Verifying": "Verified",
    "Writing": "Wrote",
    "Measuring": "Measured",
    "Comparing": "Compared",
}


class PartBars(QListWidget):
    """Painted rather than made of widgets, so that 500 parts cost no more than the few in view."""

    def __init__(self) -> None:
        super().__init__()
        self.setUniformItemSizes(True)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setAccessibleName("Parts")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setItemDelegate(_BarDelegate(self))
        self.parts: tuple[ShardInfo, ...] = ()
        self.fractions: list[float] = []
        self.outcomes: dict[int, bool] = {}

    def plan(self, parts: tuple[ShardInfo, ...]) -> None:
        self.parts, self.fractions, self.outcomes = parts, [0.0] * len(parts), {}
        self.clear()
        self.addItems([printable(part.file) for part in parts])

    def advance(self, event: BytesDone) -> None:
        self.fractions[event.index] = min(1, event.shard_bytes / max(self.parts[event.index].size_bytes, 1))
        self.viewport().update()

    def finish(self, event: ShardFinished) -> None:
        self.fractions[event.index], self.outcomes[event.index] = 1, event.ok
        self.viewport().update()

    def mark_broken(self, broken: Iterable[ShardInfo]) -> None:
        """Give these a cross, whatever the last pass made of them. One that it left out is added to the list."""
        rows = {part.file: index for index, part in enumerate(self.parts)}
        for part in broken:
            if part.file not in rows:
                rows[part.file] = len(self.parts)
                self.parts += (part,)
                self.fractions.append(0)
                self.addItem(printable(part.file))
            self.finish(ShardFinished(rows[part.file], ok=False))


class _BarDelegate(QStyledItemDelegate):
    def __init__(self, bars: PartBars) -> None:
        super().__init__(bars)
        self._bars = bars

    def sizeHint(self, option: QStyleOptionViewItem, _: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(100, self._bars.fontMetrics().height() + 12)

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        bars, colours, number = self._bars, theme.colours(), index.row()
        outcome = {True: "ok", False: "error", None: None}[bars.outcomes.get(number)]
        colour = colours.of(outcome or "")
        area = QRectF(option.rect).adjusted(0, 2, -4, 0)
        size = format_size(bars.parts[number].size_bytes) if bars.parts[number].size_bytes else ""
        figure = f"{size}  {SYMBOLS[outcome] if outcome else f'{bars.fractions[number]:.0%}'}"
        room = int(area.width()) - bars.fontMetrics().horizontalAdvance(figure) - 12

        painter.setPen(QColor(colours.text))
        painter.drawText(area, bars.fontMetrics().elidedText(index.data(), Qt.TextElideMode.ElideMiddle, room))
        painter.setPen(QColor(colour if outcome == "error" else colours.muted))
        painter.drawText(area, Qt.AlignmentFlag.AlignRight, figure)
        track = QRectF(area.left(), area.bottom() - 7, area.width(), 3)
        painter.fillRect(track, QColor(colours.border))
        track.setWidth(track.width() * bars.fractions[number])
        painter.fillRect(track, QColor(colour))


class ProgressView(QWidget):
    """Follows one job at a time. With `parts`, it has a bar for each.

    With a `starter`, it shows only while a job runs, and that button is disabled meanwhile.
    """

    planned = Signal()

    def __init__(self, *, parts: bool, starter: QWidget | None = None) -> None:
        super().__init__()
        self.job: JobHandle | None = None
        self.heading, self.detail = ElidedLabel("heading"), ElidedLabel("muted")
        self.bar = QProgressBar(textVisible=False, maximum=_STEPS)
        self.cancel_button = button("Cancel", self._cancel, "small")
        self.part_bars = PartBars()
        top = column(row((self.heading, 1), self.cancel_button), self.detail, spacing=1)
        self.setLayout(column(top, self.bar, (self.part_bars, 1), spacing=5))
        self.part_bars.setVisible(parts)
        self._plan: ShardsPlanned | None = None
        self._total_bytes, self._purpose = 0, ""
        self._started = 0.0
        self._history: deque[tuple[float, int]] = deque()
        self._starter = starter
        self._set_running(False)

    def follow(self, job: JobHandle, heading: str) -> None:
        """A job that was still being followed is abandoned."""
        self.abandon()
        self.job, self._plan, self._started = job, None, time.monotonic()
        self._purpose = heading
        self._say(heading, "")
        self.bar.setRange(0, 0)
        self.part_bars.plan(())
        self.cancel_button.setEnabled(True)
        self._set_running(True)
        job.status.connect(self._on_status)
        job.parts_planned.connect(self._on_plan)
        job.part_started.connect(self._on_part)
        job.bytes_done.connect(self._on_bytes)
        job.part_finished.connect(self.part_bars.finish)
        job.point_measured.connect(self._on_point)
        job.counted.connect(self._on_count)
        job.ended.connect(self._on_end)
        job.done.connect(self._on_done)
        job.failed.connect(self._on_failed)
        job.cancelled.connect(lambda: self._say("Cancelled", ""))

    def idle(self, heading: str, parts: tuple[ShardInfo, ...] = ()) -> None:
        self.abandon()
        self._say(heading, "")
        self._show_fraction(0)
        self.part_bars.plan(parts)

    def abandon(self) -> None:
        if self.job:
            self.job.abandon()
            self._on_end()

    def _set_running(self, running: bool) -> None:
        self.cancel_button.setVisible(running)
        if self._starter:
            self._starter.setEnabled(not running)
            self.setVisible(running)

    def _say(self, heading: str, detail: str) -> None:
        self.heading.setText(heading)
        self.detail.setText(detail)

    def _show_fraction(self, fraction: float) -> None:
        self.bar.setRange(0, _STEPS)
        self.bar.setValue(round(min(fraction, 1) * _STEPS))

    def _cancel(self) -> None:
        if self.job:
            self.job.cancel()
            self.cancel_button.setEnabled(False)

    def _on_status(self, event: Status) -> None:
        if self._plan and len(self.part_bars.outcomes) == len(self._plan.shards):  # That pass is over, but not the job.
            self.heading.setText(self._purpose)
            self.bar.setRange(0, 0)
        self.detail.setText(event.text)

    def _on_plan(self, plan: ShardsPlanned) -> None:
        self._plan, self._total_bytes = plan, sum(part.size_bytes for part in plan.shards)
        self._started = time.monotonic()
        self._history = deque([(self._started, 0)])
        self._show_fraction(0)
        self.part_bars.plan(plan.shards)
        self.planned.emit()

    def _on_part(self, event: ShardStarted) -> None:
        if self._plan:
            self._say(f"{self._plan.activity}: part {event.index + 1} of {event.count}", self.detail.text())

    def _on_bytes(self, event: BytesDone) -> None:
        now, done_bytes = time.monotonic(), event.overall_bytes
        self._history.append((now, done_bytes))
        while len(self._history) > 2 and now - self._history[0][0] > _RATE_WINDOW_SECONDS:
            self._history.popleft()
        then, earlier_bytes = self._history[0]
        words = f"{format_size(done_bytes)} of {format_size(self._total_bytes)}"
        if now - then > 0.02 and (rate := (done_bytes - earlier_bytes) / (now - then)) > 0:
            words += f" · {format_size(rate)}/s · {_duration((self._total_bytes - done_bytes) / rate)} left"
        self.detail.setText(words)
        self._show_fraction(done_bytes / max(self._total_bytes, 1))
        self.part_bars.advance(event)

    def _on_point(self, event: PointMeasured) -> None:
        self._plan = None
        self._show_fraction(event.step / event.steps)

    def _on_count(self, event: StepsDone) -> None:
        self._plan = None
        self.detail.setText(event.text)
        self._show_fraction(event.step / event.steps)

    def _on_end(self) -> None:
        self.job = None
        self._set_running(False)
        self.bar.setRange(0, _STEPS)

    def _on_failed(self, finding: Finding) -> None:
        self._say("Failed", "")
        path = "/" + (finding.file or "").replace("\\", "/")
        self.part_bars.mark_broken([part for part in self.part_bars.parts if path.endswith(f"/{part.file}")])

    def _on_done(self) -> None:
        self._show_fraction(1)
        elapsed = _duration(time.monotonic() - self._started)
        if self._plan:
            heading = f"{_FINISHED[self._plan.activity]} {plural(len(self._plan.shards), 'part')}"
            self._say(heading, f"{format_size(self._total_bytes)} in {elapsed}")
        else:
            self._say("Done", f"in {elapsed}")


def _duration(seconds: float) -> str:
    if seconds < 1:
        return "under 1 s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"
