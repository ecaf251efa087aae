"""One device of a CUDA memory snapshot: its timeline, and the lines of code that held the most at its peak."""

from PySide6.QtWidgets import QWidget

from weighbridge.app.present.blocks import Table
from weighbridge.app.state.lazy_modules import np
from weighbridge.app.window import theme
from weighbridge.app.window.charts import plotting
from weighbridge.app.window.widgets.labels import label
from weighbridge.app.window.widgets.layouts import column
from weighbridge.app.window.widgets.rich_text import RichText, table_html
from weighbridge.engine.api.results.monitoring import DevicePeaks, Holder, MemoryTimeline
from weighbridge.engine.util.units import format_size

from .strip import Strip

_MAX_PATH_PARTS = 3


class SnapshotView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.timeline, self.holders = Strip("Timeline", 8), RichText("Largest holders")
        self._no_timeline = label(
            "This snapshot has no trace to draw. To get one, call torch.cuda.memory._record_memory_history() before "
            "the steps that you want to see.",
            "muted",
            wrap=True,
        )
        self.timeline.allow_zoom()
        heading = label("Largest holders at the peak", "heading")
        self.setLayout(column((self.timeline, 5), self._no_timeline, heading, (self.holders, 4), spacing=4))

    @theme.redrawn
    def show_device(self, device: DevicePeaks) -> None:
        has_timeline = device.timeline is not None and len(device.timeline.event) > 1
        self.timeline.setVisible(has_timeline)
        self._no_timeline.setVisible(not has_timeline)
        self.timeline.plot.table = lambda: Table((), ())
        if device.timeline and has_timeline:
            self._draw(device.timeline)
        if device.holders:
            table = Table(("Line", "Function", "Held", "Blocks"), list(map(_holder_row, device.holders)))
            self.holders.show_html(table_html(table, text_columns={1}))
        else:
            self.holders.show_text("The snapshot does not say which code allocated this device's memory.")

    def _draw(self, timeline: MemoryTimeline) -> None:
        strip, allocated, bad = self.timeline, theme.chart_colour("allocated"), theme.chart_colour("bad")
        lines = {"reserved": timeline.reserved_bytes, "allocated": timeline.allocated_bytes}
        highest = max(1 << 20, *map(max, lines.values()))
        unit, unit_bytes = plotting.size_unit(highest)
        legend = []
        for name, sizes in lines.items():
            colour = theme.chart_colour(name)
            strip.draw_line(name, timeline.event, np.array(sizes, float) / unit_bytes, colour)
            legend.append((colour, "━", f"{name}, peak {format_size(max(sizes))}"))
        peak = int(np.argmax(timeline.allocated_bytes))
        strip.draw_points(
            "peak", [timeline.event[peak]], [timeline.allocated_bytes[peak] / unit_bytes], allocated, "t1"
        )
        legend.append((allocated, "▲", "peak"))
        strip.set_marks((event, bad, "") for event in timeline.out_of_memory_events)
        if timeline.out_of_memory_events:
            legend.append((bad, "┆", "out of memory"))
        strip.plot.legend.show_entries(*legend)
        strip.plot.set_y_axis(plotting.round_up_axis(highest / unit_bytes), unit, steps=2)
        first, last = timeline.event[0], timeline.event[-1]
        margin = (last - first) / 50
        strip.plot.setLimits(xMin=first - margin, xMax=last + margin)
        strip.plot.setXRange(first - margin, last + margin, padding=0)
        duration = f", over {timeline.seconds[-1]:,.1f} s" if timeline.seconds else ""
        strip.plot.setLabels(bottom=f"Allocator events{duration}")
        rows = list(zip(timeline.event, *lines.values(), strict=True))
        strip.plot.table = lambda: Table(("event", "reserved_bytes", "allocated_bytes"), rows)


def _holder_row(holder: Holder) -> tuple[str, str, str, str]:
    file = "/".join((holder.file or "").replace("\\", "/").split("/")[-_MAX_PATH_PARTS:])
    place = f"{file}:{holder.line}" if holder.file else "No Python line"
    return place, holder.function or "", format_size(holder.size_bytes), f"{holder.blocks:,}"
