"""Turns the checks' results into a report, with a finding for each failure and for each reason to skip."""

import platform
from collections.abc import Iterator, Sequence

import torch

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.results.machine import Device
from weighbridge.engine.api.results.selftest import SelftestCheck, SelftestReport
from weighbridge.engine.machine import unused_gpus
from weighbridge.engine.memory import nvidia
from weighbridge.engine.runtime import requirements

_PACKAGES = ("triton", "transformers", "peft", "bitsandbytes")


def make_report(device: Device, checks: Sequence[SelftestCheck]) -> SelftestReport:
    """Return the self-test's report: the checks' results, their findings, and the system's and packages' versions."""
    packages = {"torch": str(torch.__version__)} | {name: requirements.version_of(name) for name in _PACKAGES}
    system = f"{platform.platform()}, Python {platform.python_version()}"
    unused = unused_gpus.diagnose(torch, nvidia.gpu_names())
    findings = worst_first([*_findings(checks), *filter(None, [unused])])
    return SelftestReport(device, system, packages, tuple(checks), findings)


def _findings(checks: Sequence[SelftestCheck]) -> Iterator[Finding]:
    skipped: dict[str | None, list[str]] = {}
    for check in checks:
        if check.outcome == "failed":
            message = f"“{check.name}” failed: {check.reason}."
            yield Finding("error", Code.SELFTEST_FAILED, None, message, "Report this as a bug, with this output.")
        elif check.outcome == "skipped":
            skipped.setdefault(check.reason, []).append(f"“{check.name}”")
    for reason, names in skipped.items():
        message = f"Skipped {', '.join(names)}: {reason}."
        yield Finding("note", Code.SELFTEST_SKIPPED, None, message, "The other checks are not affected.")
