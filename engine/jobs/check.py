"""Checks a checkpoint: its structure, every value, and its names and shapes against its config."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from ..adapters.recognition import recognise
from ..checkpoints import against_config, against_llama
from ..checkpoints.checksums import verify_checksums
from ..checkpoints.copies import compare_copies
from ..checkpoints.names import natural_key
from ..checkpoints.scan import scan
from ..checkpoints.value_findings import unchecked_types, value_findings
from ..events import Job, ValuesScanned
from ..findings import worst_first
from ..hub_snapshots import with_download_remedy
from ..requests import Check
from ..results import CheckReport
from ..sources import open_source
from .check_adapter import with_diagnosis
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
