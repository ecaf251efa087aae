"""Checks each kernel's peak memory against plain torch's and against its prediction, and reports its speed."""

from collections.abc import Iterator
from functools import partial

import torch

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.sweep.run import run_sweep

from .checks import Check, reserved_figures, size_figure, too_little_memory, training_dtype

_CHUNK_COUNT, _ROUNDS = 8, 3
_TOLERANCE = 0.1


def checks(device: torch.device) -> Iterator[Check]:
    """Yield a check for each kernel. On a GPU the layers are large enough to keep it busy, but fit in 4 GiB."""
    tokens, hidden, intermediate, vocabulary = (
        (2048, 256, 1024, 8000) if device.type == "cpu" else (8192, 2048, 8192, 32000)
    )
    sweep = partial(
        Sweep,
        tokens,
        hidden=hidden,
        dtype=training_dtype(device),
        device=str(device),
        chunks_tokens=(tokens // _CHUNK_COUNT,),
        repeats=_ROUNDS,
    )
    yield Check("MLP memory and speed", partial(_measure_kernel, sweep(kernel="mlp", intermediate=intermediate)))
    yield Check("Loss memory and speed", partial(_measure_kernel, sweep(kernel="loss", vocabulary=vocabulary)))


def _measure_kernel(request: Sweep) -> Job[list[Figure]]:
    """Sweep one chunk size, and return its figures. The time has no limit, since it depends on the machine's load."""
    report = yield from run_sweep(request)
    stock, (tiled,) = report.baseline, report.points
    if stock.peak_bytes is None or tiled.peak_bytes is None:
        raise too_little_memory()
    return [
        Figure("peak", "bytes", tiled.peak_bytes, stock.peak_bytes, "torch", maximum=stock.peak_bytes // 2),
        size_figure("peak, as planned", tiled.peak_bytes, "predicted", tiled.predicted_bytes, _TOLERANCE),
        *reserved_figures(tiled.reserved_bytes),
        Figure("time", "seconds", tiled.seconds, stock.seconds, "torch"),
    ]
