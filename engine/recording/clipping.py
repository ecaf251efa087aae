"""Measures the gradients before clipping shrinks them, or spreads one NaN to them all."""

from collections.abc import Iterator

from torch import Tensor

from .interception import Call
from .timeline import Timeline


class ClippingObserver:
    """Observes the two halves of `clip_grad_norm_`. On a CPU its norm is read at once, which saves a pass."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._is_two_norm = False

    def total_norm(self, call: Call) -> Iterator[None]:
        self._is_two_norm = call.argument(1, "norm_type") == 2
        yield

    def clip(self, call: Call) -> Iterator[None]:
        step, is_two_norm, self._is_two_norm = self._timeline.step, self._is_two_norm, False
        if step.batch_count:
            parameters, norm = _listed_parameters(call), call.argument(2, "total_norm")
            is_readable = is_two_norm and type(norm) is Tensor and norm.is_cpu
            if not (is_readable and step.adopt_gradient_norm(parameters, norm.item())):
                step.measure_gradients(parameters)
        yield


def _listed_parameters(call: Call) -> list[Tensor]:
    """Return the call's parameters. An iterator can be read only once, so the call gets the list in its place."""
    given = call.argument(0, "parameters")
    parameters = [given] if isinstance(given, Tensor) else list(given or ())
    if isinstance(given, Iterator):
        if call.args:
            call.args = (parameters, *call.args[1:])
        else:
            call.kwargs["parameters"] = parameters
    return parameters
