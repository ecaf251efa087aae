"""A chart as a picture, with its title and legend, or as its figures."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QBuffer, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QGuiApplication, QImage, QPaintDevice, QPainter, QTextDocument
from PySide6.QtWidgets import QMenu

from . import theme
from .saving import save_as
from .widgets import as_html

if TYPE_CHECKING:
    from .charts import Plot

_MARGIN, _PNG_SCALE = 12, 2
_LEAST = QSize(520, 280)


def fill_export_menu(menu: QMenu, plot: "Plot") -> None:
    formats: dict[str, Callable[[Plot], bytes]] = {"png": as_png, "svg": as_svg, "csv": as_csv}
    name = plot.accessibleName().lower().replace(",", "").replace(" ", "-")
    for kind, encode in formats.items():
        menu.addAction(f"Export as &{kind.upper()}…", partial(_save, plot, name, f".{kind}", encode))
    menu.addAction("Copy the p&icture", lambda: QGuiApplication.clipboard().setImage(_image(plot)))
    for action in menu.actions():
        action.setEnabled(bool(plot.table().rows))


def _save(plot: "Plot", name: str, suffix: str, encode: Callable[["Plot"], bytes]) -> None:
    save_as(plot, "Export the chart", name, suffix, encode(plot))


def as_csv(plot: "Plot") -> bytes:
    return plot.table().as_csv().encode()


def as_png(plot: "Plot") -> bytes:
    _image(plot).save(buffer := QBuffer(), "PNG")  # type: ignore[call-overload]
    return bytes(buffer.data().data())


def as_svg(plot: "Plot") -> bytes:
    from PySide6.QtSvg import QSvgGenerator

    def canvas(size: QSize) -> QPaintDevice:
        generator.setSize(size)
        generator.setViewBox(QRectF(0, 0, size.width(), size.height()))
        return generator

    generator = QSvgGenerator(QSvgGenerator.SvgVersion.Svg11)  # The default has no clipping.
    generator.setOutputDevice(buffer := QBuffer())
    generator.setResolution(plot.logicalDpiX())
    generator.setTitle(plot.accessibleName())
    _paint(plot, canvas)
    return bytes(buffer.data().data())


def _image(plot: "Plot") -> QImage:
    def canvas(size: QSize) -> QPaintDevice:
        image.swap(QImage(size * _PNG_SCALE, QImage.Format.Format_RGB32))
        image.setDevicePixelRatio(_PNG_SCALE)
        return image

    image = QImage()
    _paint(plot, canvas)
    return image


def _paint(plot: "Plot", canvas: Callable[[QSize], QPaintDevice]) -> None:
    """A chart that is small on the screen, or hidden, is laid out afresh for its picture."""
    colours, shown, size = theme.colours(), plot.range, plot.size().expandedTo(_LEAST)
    heading = QTextDocument(defaultFont=plot.font(), documentMargin=0, textWidth=size.width())
    heading.setHtml(f"<p style='color:{colours.text}'><b>{as_html(plot.accessibleName())}</b><br>{plot.legend.text()}")
    top = round(heading.size().height()) + 4
    whole, area = size + QSize(2 * _MARGIN, 2 * _MARGIN + top), QRectF(0, 0, size.width(), size.height())
    scatters = [item for item in plot.scene().items() if hasattr(item, "setExportMode")]
    try:
        _lay_out(plot, area)
        for item in scatters:  # Or else their symbols would be bitmaps.
            item.setExportMode(True, {"antialias": True})
        with QPainter(canvas(whole)) as painter:
            painter.fillRect(0, 0, whole.width(), whole.height(), QColor(colours.surface))
            painter.translate(_MARGIN, _MARGIN)
            heading.drawContents(painter)
            plot.scene().render(painter, area.translated(0, top), area, Qt.AspectRatioMode.IgnoreAspectRatio)
    finally:
        for item in scatters:
            item.setExportMode(False)
        _lay_out(plot, shown)


def _lay_out(plot: "Plot", area: QRectF) -> None:
    """An axis learns its width only as it is painted."""
    plot.plotItem.setGeometry(area)
    with QPainter(scratch := QImage(area.size().toSize(), QImage.Format.Format_RGB32)) as painter:
        plot.scene().prepareForPaint()
        plot.scene().render(painter, QRectF(scratch.rect()), area)
    plot.plotItem.layout.activate()
    plot.scene().prepareForPaint()
