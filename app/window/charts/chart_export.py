"""Exports a chart as a PNG or SVG picture with its title and legend, or as a CSV file of its data."""

import re
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QBuffer, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QContextMenuEvent, QGuiApplication, QImage, QPaintDevice, QPainter, QTextDocument
from PySide6.QtWidgets import QLabel, QMenu, QWidget

from weighbridge.app.present.as_csv import as_csv
from weighbridge.app.present.blocks import Table
from weighbridge.app.present.text import escape_html
from weighbridge.app.window import theme
from weighbridge.app.window.widgets.save_dialog import save_as

_MARGIN, _PNG_SCALE = 12, 2


class Exportable:
    """A mixin that gives a chart widget a context menu for exporting it.

    The chart's owner places `legend` in its layout, and sets `table` to a function that returns the plotted data.
    `caption` is printed in an exported picture, to supply the context that other widgets give on the screen.
    """

    legend: QLabel
    table: Callable[[], Table]
    caption = ""

    @property
    def widget(self) -> QWidget:
        assert isinstance(self, QWidget)
        return self

    def picture_size(self) -> QSize:
        """Return the size of the exported picture, without its heading."""
        raise NotImplementedError

    def paint_picture(self, painter: QPainter) -> None:
        """Paint the chart for an export, at `picture_size`."""
        raise NotImplementedError

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        menu = QMenu(self.widget)
        menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        fill_export_menu(menu, self)
        menu.popup(event.globalPos())


def charts_in(parent: QWidget) -> list[Exportable]:
    return [each for each in parent.findChildren(QWidget) if isinstance(each, Exportable)]


def fill_export_menu(menu: QMenu, chart: Exportable) -> None:
    """Add the export actions for a chart to a menu. They are disabled if the chart has no data."""

    def save(kind: str, encode: Callable[[Exportable], bytes]) -> None:
        name = "-".join(re.findall(r"\w+", chart.widget.accessibleName().lower()))
        save_as(chart.widget, "Export the chart", name, f".{kind}", encode(chart))

    for kind, encode in {"png": png_of, "svg": svg_of, "csv": csv_of}.items():
        menu.addAction(f"Export as &{kind.upper()}…", partial(save, kind, encode))
    menu.addAction("Copy the p&icture", lambda: QGuiApplication.clipboard().setImage(_Picture(chart).image()))
    has_data = bool(chart.table().rows)
    for action in menu.actions():
        action.setEnabled(has_data)


def csv_of(chart: Exportable) -> bytes:
    return as_csv(chart.table()).encode()


def png_of(chart: Exportable) -> bytes:
    _Picture(chart).image().save(buffer := QBuffer(), "PNG")  # type: ignore[call-overload]
    return bytes(buffer.data().data())


def svg_of(chart: Exportable) -> bytes:
    from PySide6.QtSvg import QSvgGenerator

    picture, generator = _Picture(chart), QSvgGenerator(QSvgGenerator.SvgVersion.Svg11)  # SVG Tiny cannot clip.
    generator.setOutputDevice(buffer := QBuffer())
    generator.setResolution(chart.widget.logicalDpiX())
    generator.setTitle(chart.widget.accessibleName())
    generator.setSize(picture.size)
    generator.setViewBox(QRectF(0, 0, picture.size.width(), picture.size.height()))
    picture.paint(generator)
    return bytes(buffer.data().data())


class _Picture:
    """A chart under its title, caption and legend, ready to be painted on an image or into an SVG file."""

    def __init__(self, chart: Exportable) -> None:
        self._chart, chart_size = chart, chart.picture_size()
        lines = (
            f"<b>{escape_html(chart.widget.accessibleName())}</b>",
            escape_html(chart.caption),
            chart.legend.text(),
        )
        self._heading = QTextDocument(defaultFont=chart.widget.font(), documentMargin=0, textWidth=chart_size.width())
        self._heading.setHtml(f"<p style='color:{theme.colours().text}'>{'<br>'.join(filter(None, lines))}</p>")
        self._top = round(self._heading.size().height()) + 4
        self.size = chart_size + QSize(2 * _MARGIN, 2 * _MARGIN + self._top)

    def paint(self, device: QPaintDevice) -> None:
        with QPainter(device) as painter:
            painter.fillRect(0, 0, self.size.width(), self.size.height(), QColor(theme.colours().surface))
            painter.translate(_MARGIN, _MARGIN)
            self._heading.drawContents(painter)
            painter.translate(0, self._top)
            self._chart.paint_picture(painter)

    def image(self) -> QImage:
        image = QImage(self.size * _PNG_SCALE, QImage.Format.Format_RGB32)
        image.setDevicePixelRatio(_PNG_SCALE)
        self.paint(image)
        return image
