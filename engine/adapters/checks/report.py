"""What a check adds for an adapter, once its files are read and scanned."""

from dataclasses import replace

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.base.base_model import open_base
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in, worst_first
from weighbridge.engine.api.requests import Check
from weighbridge.engine.api.results.adapters import Diagnosis
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.runs import adapter_checkpoints

from . import diagnosis as doctor
from . import history
from .case import Case
from .conflicting_files import with_rival_compared


def with_diagnosis(report: CheckReport, checkpoint: Checkpoint, request: Check) -> Job[CheckReport]:
    findings = [each for each in report.findings if each not in checkpoint.findings]
    findings += (yield from with_rival_compared(checkpoint)).findings
    errors = errors_in(findings)
    diagnosis = Diagnosis("unknown", doctor.error_verdict(errors) if errors else "No module could be examined.")
    if doctor.is_one_adapter(checkpoint) and report.scan_complete:
        case = Case(formats.read(checkpoint), dtype=request.dtype)
        try:
            if request.base:
                case = replace(case, base=(yield from open_base(request.base, case.adapter, "outline")))
        except WeighbridgeError as error:  # The adapter's own faults are still worth hearing.
            findings.append(replace(error.finding, message=f"The base cannot be used. {error}"))
        case = yield from doctor.weighed((yield from doctor.measured(case)))
        found, diagnosis = doctor.diagnose(case, findings, request.runtime)
        findings = list(found)
    elif len(checkpoint.by_name) < len(checkpoint.tensors):
        message = "This folder holds several adapters, so only their values were checked."
        findings.append(Finding("note", Code.METHOD_UNCHECKED, None, message, "Give their files, one or many."))
    if steps := (yield from history.follow(adapter_checkpoints(checkpoint.path))):
        sound = history.last_sound(steps)
        diagnosis = replace(diagnosis, steps=steps, last_sound=sound.path if sound else None)
        findings = history.with_advice(findings, steps, checkpoint.path.name)
    return replace(report, findings=worst_first(findings), adapter=diagnosis)
