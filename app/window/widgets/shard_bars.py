"""A list with one progress bar for each shard."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import QListWidget, QStyledItemDelegate, QStyleOptionViewItem

from weighbridge.app.present.text import SYMBOLS, printable
from weighbridge.app.state.progress import JobProgress
from weighbridge.app.window import theme
from weighbridge.engine.util.units import format_size


class ShardBars(QListWidget):
    """Each shard's name, size and progress. The bars are painted, not widgets, so only visible shards cost time."""

    def __init__(self) -> None:
        super().__init__()
        self.setUniformItemSizes(True)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setAccessibleName("Shards")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setItemDelegate(_BarDelegate(self))
        self.progress = JobProgress()
        self._listed = self.progress.shards

    def show_progress(self, progress: JobProgress) -> None:
        self.progress = progress
        if progress.shards is not self._listed:
            self._listed = progress.shards
            self.clear()
            self.addItems([printable(shard.file) for shard in progress.shards])
        self.viewport().update()


class _BarDelegate(QStyledItemDelegate):
    def __init__(self, bars: ShardBars) -> None:
        super().__init__(bars)
        self._bars = bars

    def sizeHint(self, option: QStyleOptionViewItem, _: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(100, self._bars.fontMetrics().height() + 12)

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        progress, metrics, colours = self._bars.progress, self._bars.fontMetrics(), theme.colours()
        shard, fraction = progress.shards[index.row()], progress.shard_fractions[index.row()]
        outcome = {True: "ok", False: "error", None: None}[progress.shard_outcomes.get(index.row())]
        colour = colours.for_severity(outcome or "")
        area = QRectF(option.rect).adjusted(0, 2, -4, 0)
        size = format_size(shard.size_bytes) if shard.size_bytes else ""
        status = f"{size}  {SYMBOLS[outcome] if outcome else f'{fraction:.0%}'}"
        name_width = int(area.width()) - metrics.horizontalAdvance(status) - 12

        painter.setPen(QColor(colours.text))
        painter.drawText(area, metrics.elidedText(index.data(), Qt.TextElideMode.ElideMiddle, name_width))
        painter.setPen(QColor(colour if outcome == "error" else colours.muted))
        painter.drawText(area, Qt.AlignmentFlag.AlignRight, status)
        track = QRectF(area.left(), area.bottom() - 7, area.width(), 3)
        painter.fillRect(track, QColor(colours.border))
        track.setWidth(track.width() * fraction)
        painter.fillRect(track, QColor(colour))
