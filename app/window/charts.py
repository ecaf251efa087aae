"""pyqtgraph, dressed in our colours."""

import math
import os
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from . import theme

os.environ["PYQTGRAPH_QT_LIB"] = "PySide6"  # It would otherwise take any other binding that is installed.
import pyqtgraph as pg

__all__ = ["legend", "legend_label", "nice_ceiling", "pen", "pg", "plot", "set_y_axis", "size_unit"]


def plot(name: str) -> Any:
    """A chart that the mouse does not pan or zoom."""
    colours = theme.colours()
    widget = pg.PlotWidget(background=colours.surface, enableMenu=False)
    widget.setAccessibleName(name)
    widget.setMouseEnabled(False, False)
    widget.hideButtons()
    widget.disableAutoRange()
    for side in ("left", "bottom"):
        axis = widget.getAxis(side)
        axis.setPen(colours.border)
        axis.setTextPen(colours.muted)
        axis.enableAutoSIPrefix(False)
        axis.setStyle(maxTickLevel=0)
    widget.getAxis("left").setGrid(110)
    widget.getAxis("left").setZValue(-1000)
    return widget


def pen(colour: str, width: float = 2, *, dashed: bool = False) -> Any:
    return pg.mkPen(colour, width=width, style=Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine)


def legend(*keys: tuple[str, str, str]) -> str:
    """HTML for a label, from our own colours, symbols and names. Outside the plot, it never hides the data."""
    return " &nbsp; ".join(f"<b style='color:{colour}'>{symbol}</b>&nbsp;{name}" for colour, symbol, name in keys)


def legend_label(*keys: tuple[str, str, str]) -> QLabel:
    return QLabel(legend(*keys), textFormat=Qt.TextFormat.RichText)


def size_unit(largest_bytes: float) -> tuple[str, int]:
    return ("GiB", 1 << 30) if largest_bytes >= 2 << 30 else ("MiB", 1 << 20)


def nice_ceiling(value: float) -> float:
    """A round number a little above `value`, so that an axis stays still while its data wobble."""
    power = 10.0 ** math.floor(math.log10(max(value, 1e-30)))
    return next(step * power for step in (1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * power >= value * 1.05)


def set_y_axis(widget: Any, top: float, unit: str = "", *, steps: int = 4) -> None:
    """From zero to `top`, in even steps."""
    ticks = [(top * step / steps, f"{top * step / steps:,.10g} {unit}".rstrip()) for step in range(steps + 1)]
    widget.getAxis("left").setTicks([ticks])
    widget.setYRange(-0.18 * top / steps, top * (1 + 0.3 / steps), padding=0)
