"""Runs the self-test's checks, one after another."""

from contextlib import suppress

import torch

from weighbridge.engine.api.events import Counted, Job
from weighbridge.engine.api.requests import Selftest
from weighbridge.engine.api.results.selftest import SelftestReport
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.progress import quietly
from weighbridge.engine.selftest import checks, costs, gradients, predictions, readings
from weighbridge.engine.selftest.report import report

from .sweep import sweep
from .workspace import Workspace


def selftest(request: Selftest, workspace: Workspace) -> Job[SelftestReport]:
    chosen = devices.choose(request.device)
    device = torch.device(chosen.id)
    planned = [
        *readings.checks(device),
        *gradients.checks(device),
        *costs.checks(device, lambda asked: sweep(asked, workspace)),
        *predictions.checks(device),
    ]
    results = []
    try:
        for number, check in enumerate(planned):
            results.append((yield from quietly(checks.run(check), Counted(check.name, number, len(planned)))))
    finally:
        with suppress(RuntimeError):  # After a CUDA fault every call fails, and the report is still wanted.
            devices.release()
    return report(chosen, results)
