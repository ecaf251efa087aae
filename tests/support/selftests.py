"""A self-test's report with a failure in it, for the front ends' tests."""

from weighbridge.engine.api.results.machine import Device
from weighbridge.engine.api.results.selftest import Figure, SelftestCheck
from weighbridge.engine.selftest.report import make_report

_FIGURE = Figure("error in float32", "relative", None, 3e-7, "torch", maximum=1e-5)
FAILED_REPORT = make_report(
    Device("cuda:0", "A <b>GPU</b>"),
    [
        SelftestCheck("MLP gradients", "failed", 0.1, (_FIGURE,), "out of the allowed range: error in float32"),
        SelftestCheck("Triton", "skipped", 0.1, reason="Triton cannot run here"),
    ],
)
