"""Lists the self-test's checks, and runs them one after another."""

from contextlib import suppress

import torch

from weighbridge.engine.api.events import Job, StepsDone
from weighbridge.engine.api.results.machine import Device
from weighbridge.engine.api.results.selftest import SelftestReport
from weighbridge.engine.memory import devices
from weighbridge.engine.runtime.progress import with_single_status

from . import checks, gradients, memory_readings, performance, predictions
from .report import make_report


def all_checks(device: torch.device) -> list[checks.Check]:
    """Return every check for this device, in the order in which they run."""
    return [check for group in (memory_readings, gradients, performance, predictions) for check in group.checks(device)]


def run_selftest(device: Device) -> Job[SelftestReport]:
    """Run every check on the device, reporting which one is running, and return the report."""
    planned = all_checks(torch.device(device.id))
    results = []
    try:
        for number, check in enumerate(planned):
            results.append(
                (yield from with_single_status(checks.run(check), StepsDone(check.name, number, len(planned))))
            )
    finally:
        with suppress(RuntimeError):  # After a CUDA fault every CUDA call fails, but the report is still needed.
            devices.release_unused_memory()
    return make_report(device, results)
