"""The plot widget that every chart uses: pyqtgraph with the theme's colours, tooltips and export.

Importing this imports pyqtgraph, which is slow. Other modules therefore use it as `plotting.Plot`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QRectF, QSize
from PySide6.QtGui import QHelpEvent, QImage, QPainter
from PySide6.QtWidgets import QToolTip

from weighbridge.app.present.blocks import Table
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.labels import tooltip

from .chart_export import Exportable
from .legend import Legend

_MIN_PICTURE_SIZE = QSize(520, 280)


class Plot(Exportable, pg.PlotWidget):  # type: ignore[misc]
    """A chart that the mouse does not pan or zoom.

    For a chart without points to hover over, set `tooltip_at` to a function from (x, y) to a tooltip.
    """

    def __init__(self, name: str) -> None:
        pg.PlotWidget.__init__(self, enableMenu=False)
        self.legend: Legend = Legend()
        self.table = lambda: Table((), ())
        self.tooltip_at: Callable[[float, float], str | None] | None = None
        # pyqtgraph's menu has no parent, and nor has a legend that is never placed, so Qt would not delete them.
        self.destroyed.connect(self.plotItem.ctrlMenu.deleteLater)
        self.destroyed.connect(self.legend.deleteLater)
        self.setAccessibleName(name)
        self.setMouseEnabled(False, False)
        self.hideButtons()
        self.disableAutoRange()
        for side in ("left", "bottom"):
            self.getAxis(side).enableAutoSIPrefix(False)
            self.getAxis(side).setStyle(maxTickLevel=0)
        self.plotItem.layout.setContentsMargins(1, 1, 1, 5)  # Leave room for descenders in the x axis's title.
        self.getAxis("left").setGrid(110)
        self.getAxis("left").setZValue(-1000)
        self._apply_colours()

    @theme.redrawn
    def _apply_colours(self) -> None:
        colours = theme.colours()
        self.setBackground(colours.surface)
        for side in ("left", "bottom"):
            self.getAxis(side).setPen(colours.border)
            self.getAxis(side).setTextPen(colours.muted)

    def add_line(self, xs: Sequence[float], ys: Sequence[float], pen: Any) -> None:
        """Add a smooth line without markers. It is several times quicker to make than pyqtgraph's `plot`."""
        self.addItem(pg.PlotCurveItem(list(xs), list(ys), pen=pen, antialias=True))

    def add_points(self, xs: Sequence[float], ys: Sequence[float], tips: Sequence[str], **style: Any) -> Any:
        """Add a scatter plot in which each point shows its tooltip on hover, and return that item."""
        style = {"pen": None, "brush": None} | style
        item = pg.ScatterPlotItem(xs, ys, data=tips, hoverable=True, tip=lambda x, y, data: tooltip(data), **style)
        self.addItem(item)
        return item

    def set_y_axis(self, top: float, unit: str = "", *, steps: int = 4, headroom: float = 0) -> None:
        """Make the vertical axis run from zero to `top`, with evenly spaced ticks.

        `headroom` is extra space above `top`, as a fraction of it.
        """
        ticks = [(top * step / steps, f"{top * step / steps:,.10g} {unit}".rstrip()) for step in range(steps + 1)]
        self.getAxis("left").setTicks([ticks])
        self.setYRange(-0.18 * top / steps, top * (1 + 0.3 / steps + headroom), padding=0)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.tooltip_at:
            point = self.getViewBox().mapSceneToView(self.mapToScene(event.pos()))
            text = self.tooltip_at(point.x(), point.y())
            QToolTip.showText(event.globalPos(), tooltip(text) if text else "", self)
            return True
        return bool(super().viewportEvent(event))

    def picture_size(self) -> QSize:
        return QSize(self.size().expandedTo(_MIN_PICTURE_SIZE))

    def paint_picture(self, painter: QPainter) -> None:
        """Paint the plot for an export. A plot that is small or hidden is first laid out at a readable size."""
        shown, area = self.range, QRectF(QPointF(), self.picture_size().toSizeF())
        scatters = [item for item in self.scene().items() if hasattr(item, "setExportMode")]
        try:
            self._lay_out(area)
            for item in scatters:  # In export mode, symbols are drawn as shapes and not as bitmaps.
                item.setExportMode(True, {"antialias": True})
            self.scene().render(painter, area, area)
        finally:
            for item in scatters:
                item.setExportMode(False)
            self._lay_out(shown)

    def _lay_out(self, area: QRectF) -> None:
        """Resize the plot to `area`. This paints it once, because an axis computes its width only while painting."""
        self.plotItem.setGeometry(area)
        with QPainter(scratch := QImage(area.size().toSize(), QImage.Format.Format_RGB32)) as painter:
            self.scene().render(painter, QRectF(scratch.rect()), area)
        self.plotItem.layout.activate()
        self.scene().prepareForPaint()
