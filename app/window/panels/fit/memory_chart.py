"""The base classes of the Fit panel's charts."""

from weighbridge.app.present.blocks import Table
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.charts.plotting import Chart, pg


class FitChart(Chart):
    """A chart that can be kept out of exports.

    A subclass sets its export table outside its `theme.redrawn` method, so that a change of colours does not undo
    `exclude_from_exports`.
    """

    def set_export(self, caption: str, table: Table) -> None:
        """Set the caption of an exported picture, and the data of an exported CSV file."""
        self.plot.caption, self.plot.table = caption, lambda: table

    def exclude_from_exports(self) -> None:
        """Keep an outdated chart out of reports and exports. It may stay on the screen, faded."""
        self.set_export("", Table((), ()))


class MemoryChart(FitChart):
    """A chart whose vertical axis is memory."""

    def reset_axes(self, largest_bytes: float, budget_bytes: int | None = None) -> int:
        """Clear the plot, scale it for values up to `largest_bytes`, and return the number of bytes in its unit."""
        unit, unit_bytes = plotting.size_unit(largest_bytes)
        self.plot.clear()
        self.plot.set_y_axis(plotting.round_up_axis(largest_bytes / unit_bytes), unit)
        if budget_bytes:
            pen = plotting.pen(theme.chart_colour("limit"), 1.5)
            self.plot.addItem(pg.InfiniteLine(budget_bytes / unit_bytes, 0, pen))
        return unit_bytes
