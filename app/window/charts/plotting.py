"""What charts are built from. pyqtgraph is imported only when `pg` or `Plot` is first used, or by `preloading`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt

from weighbridge.app.state.lazy_modules import LazyModule
from weighbridge.app.window.widgets.containers import Card
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column

from .legend import Legend, LegendEntry

__all__ = ["Chart", "Legend", "LegendEntry", "Plot", "pen", "pg", "round_up_axis", "size_unit", "whole_ticks"]

pg = LazyModule("pyqtgraph")

if TYPE_CHECKING:
    from .plot_widget import Plot
else:

    def __getattr__(name: str) -> type:
        if name != "Plot":
            raise AttributeError(name)
        from .plot_widget import Plot

        return Plot


class Chart(Card):
    """A plot on a card, under its title and its legend."""

    def __init__(self, title: str) -> None:
        from .plot_widget import Plot

        super().__init__()
        self.plot = Plot(title)
        self.plot.setMinimumHeight(150)
        self.plot.legend.setWordWrap(True)
        heading = column(label(title, "heading"), self.plot.legend, spacing=2)
        self.set_content(column(heading, (self.plot, 1), spacing=2))


def pen(colour: str, width: float = 2, *, dashed: bool = False, dashes: Sequence[int] = ()) -> Any:
    """Return a pen that is solid, `dashed`, or has a pattern of `dashes` and gaps."""
    style = Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine
    return pg.mkPen(colour, width=width, style=style, dash=list(dashes) or None)


def size_unit(largest_bytes: float) -> tuple[str, int]:
    """Return the unit for an axis that reaches this size, and the number of bytes in that unit."""
    return ("GiB", 1 << 30) if largest_bytes >= 2 << 30 else ("MiB", 1 << 20)


def round_up_axis(value: float) -> float:
    """Return a round number a little above `value`, so that an axis does not rescale at every small change."""
    power = 10.0 ** math.floor(math.log10(max(value, 1e-30)))
    return next(step * power for step in (1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * power >= value * 1.05)


def whole_ticks(first: float, last: float, most: int = 7) -> list[tuple[int, str]]:
    """Return round whole numbers in a range, with their labels, for an axis that counts."""
    power = 10 ** max(math.floor(math.log10(max(last - first, 1) / most)), 0)
    stride = next(step * power for step in (1, 2, 5, 10) if step * power * most >= last - first)
    return [(tick, f"{tick:,}") for tick in range(math.ceil(first / stride) * stride, math.floor(last) + 1, stride)]
