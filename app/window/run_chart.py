"""The size of the update by step, through a training run."""

import math
from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from ...engine.results import RunStep
from ..reports.blocks import Table
from . import charts, theme
from .widgets import ElidedLabel, button, column, row


class RunChart(QWidget):
    open_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._last_sound: str | None = None
        self._steps: Sequence[RunStep] = ()
        self._plot: Any = None
        self.verdict = ElidedLabel("heading")
        self.open_button = button("Open it", lambda: self.open_requested.emit(self._last_sound))
        self._box = column(row((self.verdict, 1), self.open_button, spacing=12), spacing=2)
        self.setLayout(self._box)

    @theme.redrawn
    def show_run(self, steps: Sequence[RunStep], last_sound: str | None) -> None:
        self._steps, self._last_sound, colours = steps, last_sound, theme.colours()
        if not steps:
            return
        name = next((f"checkpoint-{step.step}" for step in steps if step.path == self._last_sound), "")
        self.verdict.setText(f"The last sound one is {name}" if name else "No checkpoint is sound")
        self.open_button.setVisible(bool(name))
        if self._plot is None:
            self._plot = charts.Plot("Size of the update by step")
            self._plot.setLabels(bottom="Step", left="‖ΔW‖")
            self._box.addWidget(self._plot, 1)
            self._box.addWidget(self._plot.legend)
        self._plot.clear()
        sound, unsound = [step for step in steps if not step.fault], [step for step in steps if step.fault]
        top = charts.nice_ceiling(max((step.norm or 0 for step in sound), default=0) or 1)
        self._plot.plot(
            [s.step for s in sound], [s.norm or 0 for s in sound], pen=charts.pen(colours.accent), antialias=True
        )
        for own, symbol, size, colour in ((sound, "o", 8, colours.accent), (unsound, "x", 12, colours.error)):
            heights = [min(math.inf if step.norm is None else step.norm, top) for step in own]  # Off the scale: on top.
            self._plot.dots(
                [s.step for s in own], heights, list(map(_tip, own)), symbol=symbol, size=size, brush=colour
            )
        self._plot.getAxis("bottom").setTicks([[(s.step, f"{s.step:,}") for s in steps[:: len(steps) // 9 + 1]]])
        self._plot.setXRange(0, steps[-1].step or 1, padding=0.04)
        self._plot.set_y_axis(top, steps=2)
        self._plot.legend.show_keys((colours.accent, "●", "sound"), (colours.error, "✕", "unsound"))
        self._plot.table = lambda: Table(("step", "norm", "fault"), [(s.step, s.norm, s.fault) for s in self._steps])


def _tip(data: RunStep) -> str:
    words = (None if data.norm is None else f"‖ΔW‖ {data.norm:.4g}", data.fault)
    return f"Step {data.step:,}: {', '.join(filter(None, words))}"
