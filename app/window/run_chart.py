"""The size of the update by step, through a training run."""

import math
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ...engine.results import Diagnosis, RunStep
from . import charts, theme
from .charts import pg
from .widgets import ElidedLabel, button, column, row, tooltip


class RunChart(QWidget):
    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._last_sound: str | None = None
        self._plot: Any = None
        colours = theme.colours()
        self.verdict = ElidedLabel("heading")
        self.open_button = button("Open it", lambda: self.open_requested.emit(self._last_sound))
        legend = charts.legend_label((colours.accent, "●", "sound"), (colours.error, "✕", "unsound"))
        self._box = column(row((self.verdict, 1), legend, self.open_button, spacing=12), spacing=2)
        self.setLayout(self._box)

    def show_run(self, diagnosis: Diagnosis) -> None:
        self._last_sound, steps, colours = diagnosis.last_sound, diagnosis.steps, theme.colours()
        name = next((f"checkpoint-{step.step}" for step in steps if step.path == self._last_sound), "")
        self.verdict.setText(f"The last sound one is {name}" if name else "No checkpoint is sound")
        self.open_button.setVisible(bool(name))
        if self._plot is None:
            self._plot = charts.plot("Size of the update by step")
            self._plot.setLabels(bottom="Step", left="‖ΔW‖")
            self._box.addWidget(self._plot, 1)
        self._plot.clear()
        sound, unsound = [step for step in steps if not step.fault], [step for step in steps if step.fault]
        top = charts.nice_ceiling(max((step.norm or 0 for step in sound), default=0) or 1)
        self._plot.plot(
            [s.step for s in sound], [s.norm or 0 for s in sound], pen=charts.pen(colours.accent), antialias=True
        )
        for own, symbol, size, colour in ((sound, "o", 8, colours.accent), (unsound, "x", 12, colours.error)):
            heights = [min(math.inf if step.norm is None else step.norm, top) for step in own]  # Off the scale: on top.
            style = {"symbol": symbol, "size": size, "brush": colour, "pen": None, "hoverable": True, "tip": _tip}
            self._plot.addItem(pg.ScatterPlotItem([step.step for step in own], heights, data=own, **style))
        self._plot.getAxis("bottom").setTicks([[(s.step, f"{s.step:,}") for s in steps[:: len(steps) // 9 + 1]]])
        self._plot.setXRange(0, steps[-1].step or 1, padding=0.04)
        charts.set_y_axis(self._plot, top, steps=2)


def _tip(x: float, y: float, data: RunStep) -> str:
    words = (None if data.norm is None else f"‖ΔW‖ {data.norm:.4g}", data.fault)
    return tooltip(f"Step {data.step:,}: {', '.join(filter(None, words))}")
