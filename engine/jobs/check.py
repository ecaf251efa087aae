"""Checks a checkpoint: its structure, every value, and its names and shapes against its config."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.adapters.checks.report import with_diagnosis
from weighbridge.engine.adapters.formats.recognition import recognise
from weighbridge.engine.api.events import Job, ValuesScanned
from weighbridge.engine.api.findings import worst_first
from weighbridge.engine.api.requests import Check
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.checkpoints.checks import against_config, against_llama
from weighbridge.engine.checkpoints.checks.checksums import verify_checksums
from weighbridge.engine.checkpoints.checks.copies import compare_copies
from weighbridge.engine.checkpoints.checks.scan import scan
from weighbridge.engine.checkpoints.checks.value_findings import unchecked_types, value_findings
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.sources.hub_cache import with_download_remedy
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace


def check(request: Check, _: Workspace) -> Job[CheckReport]:
    report = yield from _examined(request)
    return replace(report, findings=tuple(with_download_remedy(report.findings, Path(report.path))))


def _examined(request: Check) -> Job[CheckReport]:
    source, opened = yield from open_source(request.path, "everything" if request.base else "weights")
    checkpoint = recognise(opened)
    compares = request.against_config and against_config.applies(checkpoint)
    with against_config.comparing(checkpoint) if compares else nullcontext() as comparison:
        scanned = yield from scan(checkpoint)
        non_finite = tuple(sorted(scanned.non_finite, key=lambda bad: natural_key(bad.tensor)))
        findings = [
            *checkpoint.findings,
            *scanned.findings,
            *value_findings(non_finite, checkpoint.kind, len(checkpoint.tensors)),
            *(against_llama.findings(checkpoint) if request.against_config else ()),
            *unchecked_types(checkpoint.tensors),
        ]
        bad_names = {bad.tensor for bad in non_finite}  # Their copies differ too, for a cause already reported.
        copies = tuple(pair for pair in checkpoint.copies if pair[0].stored.name not in bad_names)
        if not scanned.findings:
            findings += yield from compare_copies(replace(checkpoint, copies=copies))
        if request.checksums:
            findings += yield from verify_checksums(checkpoint)
        report = CheckReport(
            name=source.name,
            path=str(checkpoint.path),
            kind=checkpoint.kind,
            tensor_count=len(checkpoint.tensors),
            scanned_bytes=scanned.scanned_bytes,
            scan_complete=not scanned.findings,
            non_finite=non_finite,
            findings=worst_first(findings),
        )
        if checkpoint.kind == "adapter":
            return (yield from with_diagnosis(report, checkpoint, request))
        if comparison is None:
            return report
        yield ValuesScanned(report)
        return replace(report, findings=worst_first([*report.findings, *(yield from comparison())]))
