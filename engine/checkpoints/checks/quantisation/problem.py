"""A finding about quantisation, together with the changes to the configs that fix it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.quantisation.layers import Layer
from weighbridge.engine.util.units import abbreviated_list, plural

QUANTISE_AGAIN = "Download the model again, or quantise the 16-bit model again."


class Problem(NamedTuple):
    finding: Finding
    corrections: tuple[Correction, ...] = ()

    def corrected_by(self, *corrections: Correction) -> "Problem":
        """Return the problem with these corrections, and with `repair` added to its remedy."""
        remedy = f"{self.finding.remedy} Or run `weighbridge repair`, which does this in a copy."
        return Problem(replace(self.finding, remedy=remedy), corrections)


def counted(layers: Sequence[Layer]) -> str:
    """Count some layers and name the first few, such as `4 layers (a, b, c and 1 more)`."""
    return f"{plural(len(layers), 'layer')} ({abbreviated_list([layer.name for layer in layers])})"


def layers_where(test: Callable[[Layer], object], layers: Iterable[Layer]) -> Job[list[Layer]]:
    """Return the layers that pass a test which may read a file or run a regex, as a job that can be cancelled."""
    passed = []
    for number, layer in enumerate(layers):
        if not number % 64:
            yield None
        if test(layer):
            passed.append(layer)
    return passed
