"""Checks the kernels' memory against torch's and against its prediction, and reports their speed."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Sweep
from weighbridge.engine.api.results.selftest import Figure
from weighbridge.engine.api.results.sweep import SweepReport

from .checks import Check, near, reserved, too_little_memory, training_dtype

RunSweep = Callable[[Sweep], Job[SweepReport]]
_CHUNKS, _ROUNDS = 8, 3
_TOLERANCE = 0.1


def checks(device: torch.device, run_sweep: RunSweep) -> Iterator[Check]:
    """On a GPU the layers are large enough to keep it busy, and small enough for 4 GiB."""
    tokens, hidden, intermediate, vocabulary = (
        (2048, 256, 1024, 8000) if device.type == "cpu" else (8192, 2048, 8192, 32000)
    )
    sweep = partial(
        Sweep,
        tokens,
        hidden=hidden,
        dtype=training_dtype(device),
        device=str(device),
        chunks_tokens=(tokens // _CHUNKS,),
        repeats=_ROUNDS,
    )
    yield Check("MLP memory and speed", partial(_costs, run_sweep, sweep(kernel="mlp", intermediate=intermediate)))
    yield Check("Loss memory and speed", partial(_costs, run_sweep, sweep(kernel="loss", vocabulary=vocabulary)))


def _costs(run_sweep: RunSweep, request: Sweep) -> Job[list[Figure]]:
    """The time has no limit, because it depends on what else the machine is doing."""
    report = yield from run_sweep(request)
    stock, (tiled,) = report.baseline, report.points
    if stock.peak_bytes is None or tiled.peak_bytes is None:
        raise too_little_memory()
    return [
        Figure("peak", "bytes", tiled.peak_bytes, stock.peak_bytes, "torch", maximum=stock.peak_bytes // 2),
        near("peak, as planned", tiled.peak_bytes, "predicted", tiled.predicted_bytes, _TOLERANCE),
        *reserved(tiled.reserved_bytes),
        Figure("time", "seconds", tiled.seconds, stock.seconds, "torch"),
    ]
