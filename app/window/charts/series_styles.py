"""How each kind of series is drawn: which of the theme's chart colours it has, and with what marker and dashes."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from weighbridge.app.window import theme

from .legend import LegendEntry
from .plotting import pen

_MARKERS = {"o": "●", "s": "■", "t1": "▲", "d": "◆", "t": "▼", "star": "★", "+": "✚", "t2": "▶"}
"""The names of pyqtgraph's symbols, with the characters that stand for them in a legend."""
_DASHES: dict[tuple[int, ...], str] = {(): "━", (4, 2): "╍", (1, 2): "┉", (6, 2, 1, 2): "╸·"}
"""Patterns of dashes and gaps, in line widths, with the characters that stand for them in a legend."""
_ATTENTION = re.compile(r"attn|attention|(^|\.)([qkvo]|qkv)_proj|query|key|value", re.IGNORECASE)
_MLP = re.compile(r"mlp|ffn|feed_?forward|expert|moe|(gate|up|down)_proj|(^|\.)fc\d", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Style:
    """The look of one series. Series of one meaning share a colour, and `number` gives each its marker and dashes."""

    meaning: str
    number: int = 0

    @property
    def colour(self) -> str:
        return theme.chart_colour(self.meaning)

    @property
    def symbol(self) -> str:
        return list(_MARKERS)[self.number % len(_MARKERS)]

    @property
    def dashes(self) -> tuple[int, ...]:
        return list(_DASHES)[self.number % len(_DASHES)]

    def pen(self, width: float = 2) -> Any:
        return pen(self.colour, width, dashes=self.dashes)

    def marker_entry(self, name: str) -> LegendEntry:
        return self.colour, _MARKERS[self.symbol], name

    def line_entry(self, name: str) -> LegendEntry:
        return self.colour, _DASHES[self.dashes], name


PHASES = {
    "forward": Style("forward"),
    "backward": Style("backward"),
    "optimizer": Style("optimizer"),
    "evaluation": Style("evaluation", 3),
    "saving": Style("weights", 1),
    "setup": Style("weights", 2),
    "load": Style("weights"),
}
COUNTERS = {"used_bytes": Style("measured"), "reserved_bytes": Style("reserved"), "allocated_bytes": Style("allocated")}
MEMORY_PARTS = {
    "Weights": Style("weights"),
    "Gradients": Style("backward"),
    "Optimizer": Style("optimizer"),
    "Activations": Style("forward"),
    "MLP": Style("mlp"),
    "Logits": Style("rest"),
    "Evaluation": Style("evaluation"),
    "Loading": Style("weights", 1),
    "Allowances": Style("predicted", 1),
}
"""The parts of a step's memory. One with a number is hatched."""


def variant_style(tiled: bool) -> Style:
    """Return the style of the tiled or the stock model."""
    return Style("measured") if tiled else Style("baseline", 1)


def overlay_style(number: int) -> Style:
    """Return the style of the nth overlay of saved results. The first has another marker than the chart's own data."""
    return Style("other", number + 1)


def module_styles(modules: Iterable[str]) -> dict[str, Style]:
    """Return each module's style. Its colour says whether it belongs to attention, to the MLP or to neither.

    Markers are given out in alphabetical order, so a module has the same one in every chart of the same modules.
    """
    styles, counts = {}, Counter[str]()
    for module in sorted(modules):
        meaning = _module_meaning(module)
        styles[module] = Style(meaning, counts[meaning])
        counts[meaning] += 1
    return styles


def _module_meaning(module: str) -> str:
    if "norm" in module.lower():  # Such as post_attention_layernorm, which belongs to neither.
        return "rest"
    return "mlp" if _MLP.search(module) else "attention" if _ATTENTION.search(module) else "rest"
