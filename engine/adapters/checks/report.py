"""The part of the `check` job that is specific to adapters."""

from dataclasses import replace

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.base.opening import open_base
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in, worst_first
from weighbridge.engine.api.requests import Check
from weighbridge.engine.api.results.adapters import Diagnosis
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.runs import adapter_checkpoints

from . import training_run
from .conflicting_files import compare_weight_files
from .context import AdapterContext
from .diagnosis import diagnose, error_verdict
from .extra_files import with_extra_files
from .measuring import compare_with_base, measure_updates
from .opening import is_single_adapter
from .tokenizer import check_adapter_tokenizer


def add_adapter_diagnosis(report: CheckReport, checkpoint: Checkpoint, request: Check) -> Job[CheckReport]:
    """Run the adapter checks, and add their findings and verdict to the report on the adapter's files."""
    findings = [each for each in report.findings if each not in checkpoint.findings]
    findings += (yield from compare_weight_files(checkpoint)).findings
    errors = errors_in(findings)
    diagnosis = Diagnosis("unknown", error_verdict(errors) if errors else "No LoRA module could be examined.")
    if is_single_adapter(checkpoint) and report.scan_complete:
        adapter, findings = yield from with_extra_files(formats.read(checkpoint), findings)
        base = None
        try:
            if request.base:
                base = yield from open_base(request.base, adapter, "outline")
        except WeighbridgeError as error:  # The checks that need no base still run.
            findings.append(replace(error.finding, message=f"The base model cannot be used. {error}"))
        context = yield from measure_updates(AdapterContext(adapter, base, request.dtype))
        context = yield from compare_with_base(context)
        findings += yield from check_adapter_tokenizer(context)
        all_findings, diagnosis = diagnose(context, findings, request.runtime)
        findings = list(all_findings)
    elif len(checkpoint.by_name) < len(checkpoint.tensors):
        message = "This folder holds several adapters, so they were only scanned for NaN and Inf."
        remedy = "To check them in full, give the adapters' files instead of their folder."
        findings.append(Finding("note", Code.METHOD_UNCHECKED, None, message, remedy))
    if steps := (yield from training_run.check_run(adapter_checkpoints(checkpoint.path))):
        healthy = training_run.last_healthy(steps)
        diagnosis = replace(diagnosis, steps=steps, last_sound=healthy.path if healthy else None)
        findings = training_run.with_checkpoint_advice(findings, steps, checkpoint.path.name)
    return replace(report, findings=worst_first(findings), adapter=diagnosis)
