"""A low, wide chart under a one-line heading, of which the Monitor panel stacks several."""

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from weighbridge.app.state.lazy_modules import np
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import pg
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column, row

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_AXIS_CHARACTERS = 11
_MAX_THICK_POINTS = 100  # Qt draws a thick or smoothed line many times more slowly.


class Strip(QWidget):
    """A plot with its title and legend. Its left axis has a fixed width, so that stacked strips line up."""

    def __init__(self, title: str, min_lines: int, *, legend_below: bool = False) -> None:
        super().__init__()
        self.title, self.plot = label(title, "heading"), plotting.Plot(title)
        self.plot.getAxis("left").setWidth(_AXIS_CHARACTERS * self.fontMetrics().averageCharWidth())
        self.plot.setMinimumHeight(min_lines * self.fontMetrics().height())
        self.plot.legend.setMinimumWidth(1)  # A long legend must not widen the window.
        if legend_below:
            self.plot.legend.setWordWrap(True)
            self.plot.legend.keeps_entries_whole = True
        heading = (
            [self.title, self.plot.legend] if legend_below else [row(self.title, (self.plot.legend, 1), spacing=14)]
        )
        self.setLayout(column(*heading, (self.plot, 1), spacing=0))
        self.plot.sizeHint = self.plot.minimumSize  # pyqtgraph asks for 600 by 480 pixels.
        self.series: dict[str, Any] = {}
        self.levels: list[tuple[float, str, Qt.PenStyle]] = []
        self.marks: list[tuple[float, str, str]] = []
        self._rules: dict[str, list[Any]] = {}

    def draw_line(self, name: str, xs: "ArrayLike", ys: "ArrayLike", colour: str, dashes: Sequence[int] = ()) -> None:
        """Draw or replace a line. A NaN leaves a gap in it."""
        if name not in self.series:
            self.series[name] = pg.PlotDataItem()
            self.plot.addItem(self.series[name])
        is_short = np.size(xs) <= _MAX_THICK_POINTS
        pen = plotting.pen(colour, 2 if is_short else 1, dashes=dashes)
        dot = {"symbol": "o" if np.size(xs) == 1 else None, "symbolSize": 6, "symbolBrush": colour, "symbolPen": None}
        self.series[name].setData(xs, ys, pen=pen, antialias=is_short, connect="finite", **dot)

    def draw_points(self, name: str, xs: "ArrayLike", ys: "ArrayLike", colour: str, symbol: str) -> None:
        if name not in self.series:
            self.series[name] = pg.ScatterPlotItem(pen=None, size=7)
            self.plot.addItem(self.series[name])
        self.series[name].setData(xs, ys, symbol=symbol, brush=colour)

    def keep_only(self, names: Container[str]) -> None:
        """Remove every line and set of points but these."""
        for name in [each for each in self.series if each not in names]:
            self.plot.removeItem(self.series.pop(name))

    def set_levels(self, levels: Iterable[tuple[float, str, Qt.PenStyle]]) -> None:
        """Replace the horizontal lines. Each has a height, a colour and a style."""
        if (levels := list(levels)) != self.levels:
            self.levels = levels
            lines = [pg.InfiniteLine(y, 0, pg.mkPen(colour, width=1.5, style=style)) for y, colour, style in levels]
            self._replace_rules("levels", lines)

    def set_marks(self, marks: Iterable[tuple[float, str, str]]) -> None:
        """Replace the vertical lines. Each has a position, a colour and a label, which may be empty."""
        if (marks := list(marks)) != self.marks:
            self.marks = marks
            lines = [pg.InfiniteLine(x, 90, plotting.pen(colour, 1.5, dashed=True)) for x, colour, _ in marks]
            for number, (line, (_, colour, text)) in enumerate(zip(lines, marks, strict=True)):
                if text:  # Neighbouring labels are at different heights, and each is on the side that has more room.
                    height = 0.55 - 0.15 * (number % 4)
                    pg.InfLineLabel(line, text, position=height, color=colour, anchors=[(0, 0.5), (1, 0.5)])
            self._replace_rules("marks", lines)

    def _replace_rules(self, kind: str, lines: list[Any]) -> None:
        for line in self._rules.get(kind, ()):
            self.plot.removeItem(line)
        self._rules[kind] = lines
        for line in lines:
            self.plot.addItem(line)

    def allow_zoom(self) -> None:
        """Let the wheel zoom the horizontal axis, and a drag move it."""
        self.plot.setMouseEnabled(True, False)
