"""pyqtgraph, dressed in our colours."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtCore import QEvent, QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QHelpEvent, QImage, QPainter
from PySide6.QtWidgets import QLabel, QToolTip

from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import escape_html
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.basic import Card, column, label, tooltip

from .chart_export import Exportable

os.environ["PYQTGRAPH_QT_LIB"] = "PySide6"  # It would otherwise take any other binding that is installed.
import pyqtgraph as pg

__all__ = ["Chart", "Key", "Legend", "Plot", "nice_ceiling", "pen", "pg", "size_unit"]

_LEAST_PICTURE = QSize(520, 280)
Key = tuple[str, str, str]
"""A colour, a symbol and a name."""


class Legend(QLabel):
    """Outside the plot, it never hides the data."""

    def __init__(self) -> None:
        super().__init__(textFormat=Qt.TextFormat.RichText)

    def show_keys(self, *keys: Key) -> None:
        entries = (f"<b style='color:{colour}'>{symbol}</b>&nbsp;{escape_html(name)}" for colour, symbol, name in keys)
        self.setText(" &nbsp; ".join(entries))


class Plot(Exportable, pg.PlotWidget):  # type: ignore[misc]
    """A chart that the mouse does not pan or zoom.

    Where there are no dots to point at, its owner sets `tip_at` to give the words for a position.
    """

    def __init__(self, name: str) -> None:
        pg.PlotWidget.__init__(self, enableMenu=False)
        self.legend: Legend = Legend()
        self.table = lambda: Table((), ())
        self.tip_at: Callable[[float, float], str | None] | None = None
        self.setAccessibleName(name)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.disableAutoRange()
        for side in ("left", "bottom"):
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(maxTickLevel=0)
        self.plotItem.layout.setContentsMargins(1, 1, 1, 5)  # For the descenders of the lower title.
        self.getAxis("left").setGrid(110)
        self.getAxis("left").setZValue(-1000)
        self._dress()

    @theme.redrawn
    def _dress(self) -> None:
        colours = theme.colours()
        self.setBackground(colours.surface)
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(colours.border)
            self.getAxis(side).setTextPen(colours.muted)

    def dots(self, xs: Sequence[float], ys: Sequence[float], tips: Sequence[str], **style: Any) -> Any:
        """Each shows its tip under the mouse."""
        style = {"pen": None, "brush": None} | style
        item = pg.ScatterPlotItem(xs, ys, data=tips, hoverable=True, tip=lambda x, y, data: tooltip(data), **style)
        self.addItem(item)
        return item

    def set_y_axis(self, top: float, unit: str = "", *, steps: int = 4) -> None:
        """From zero to `top`, in even steps."""
        ticks = [(top * step / steps, f"{top * step / steps:,.10g} {unit}".rstrip()) for step in range(steps + 1)]
        self.getAxis("left").setTicks([ticks])
        self.setYRange(-0.18 * top / steps, top * (1 + 0.3 / steps), padding=0)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.tip_at:
            at = self.getViewBox().mapSceneToView(self.mapToScene(event.pos()))
            words = self.tip_at(at.x(), at.y())
            QToolTip.showText(event.globalPos(), tooltip(words) if words else "", self)
            return True
        return bool(super().viewportEvent(event))

    def picture_size(self) -> QSize:
        return QSize(self.size().expandedTo(_LEAST_PICTURE))

    def paint_picture(self, painter: QPainter) -> None:
        """One that is small on the screen, or hidden, is laid out afresh."""
        shown, area = self.range, QRectF(QPointF(), self.picture_size().toSizeF())
        scatters = [item for item in self.scene().items() if hasattr(item, "setExportMode")]
        try:
            self._lay_out(area)
            for item in scatters:  # Or else their symbols would be bitmaps.
                item.setExportMode(True, {"antialias": True})
            self.scene().render(painter, area, area)
        finally:
            for item in scatters:
                item.setExportMode(False)
            self._lay_out(shown)

    def _lay_out(self, area: QRectF) -> None:
        """An axis learns its width only as it is painted."""
        self.plotItem.setGeometry(area)
        with QPainter(scratch := QImage(area.size().toSize(), QImage.Format.Format_RGB32)) as painter:
            self.scene().render(painter, QRectF(scratch.rect()), area)
        self.plotItem.layout.activate()
        self.scene().prepareForPaint()


class Chart(Card):
    """A plot on a card, under its title and its legend."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self.plot = Plot(title)
        self.plot.setMinimumHeight(150)
        self.plot.legend.setWordWrap(True)
        heading = column(label(title, "heading"), self.plot.legend, spacing=2)
        self.fill(column(heading, (self.plot, 1), spacing=2))


def pen(colour: str, width: float = 2, *, dashed: bool = False) -> Any:
    return pg.mkPen(colour, width=width, style=Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine)


def size_unit(largest_bytes: float) -> tuple[str, int]:
    return ("GiB", 1 << 30) if largest_bytes >= 2 << 30 else ("MiB", 1 << 20)


def nice_ceiling(value: float) -> float:
    """A round number a little above `value`, so that an axis stays still while its data wobble."""
    power = 10.0 ** math.floor(math.log10(max(value, 1e-30)))
    return next(step * power for step in (1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * power >= value * 1.05)
