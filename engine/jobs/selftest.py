"""The job that runs the self-test."""

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.requests import Selftest
from weighbridge.engine.api.results.selftest import SelftestReport
from weighbridge.engine.memory import devices
from weighbridge.engine.selftest.run import run_selftest

from .workspace import Workspace


def selftest(request: Selftest, _: Workspace) -> Job[SelftestReport]:
    """Check the kernels, the memory readings and the predictions on the requested device."""
    return (yield from run_selftest(devices.choose(request.device)))
