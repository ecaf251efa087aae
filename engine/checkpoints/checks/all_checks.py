"""Runs every check on an open checkpoint, and builds the report."""

from contextlib import nullcontext
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job, ValuesScanned
from weighbridge.engine.api.findings import worst_first
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import findings_in
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.checkpoints.names import natural_key

from . import against_config, against_llama
from .checksums import verify_checksums
from .copies import compare_copies
from .leftovers import check_leftovers
from .llama_cpp import check_metadata
from .quantisation import check_quantisation
from .resuming import check_resuming
from .scan import scan
from .tokenizer import check_tokenizer
from .value_findings import unchecked_types, value_findings


def check_checkpoint(checkpoint: Checkpoint, name: str, *, compare_config: bool, checksums: bool) -> Job[CheckReport]:
    """Check the checkpoint's values and repeated tensors, and optionally its config and its checksums.

    A helper process compares the tensors with the config while the other checks run. That comparison usually ends last,
    so the other checks' results are sent ahead in a `ValuesScanned` event.
    """
    needs_trial_load = compare_config and against_config.applies(checkpoint)
    with against_config.comparing(checkpoint) if needs_trial_load else nullcontext() as wait_for_comparison:
        scanned = yield from scan(checkpoint)
        non_finite = tuple(sorted(scanned.non_finite, key=lambda bad: natural_key(bad.tensor)))
        findings = [
            *checkpoint.findings,
            *scanned.findings,
            *value_findings(non_finite, checkpoint.kind, len(checkpoint.tensors)),
            *scanned.zero_findings,
            *(against_llama.findings(checkpoint) if compare_config else ()),
            *unchecked_types(checkpoint.tensors),
        ]
        bad_names = {bad.tensor for bad in non_finite}  # Their copies differ too, for a cause already reported.
        copies = tuple(pair for pair in checkpoint.copies if pair[0].stored.name not in bad_names)
        if not scanned.findings:
            findings += yield from compare_copies(replace(checkpoint, copies=copies))
        if compare_config:
            findings += yield from check_metadata(checkpoint)
        unwrapping = against_config.unwrapping_of(checkpoint) if needs_trial_load else None
        plain = unwrapping.applied_to(checkpoint) if unwrapping else checkpoint
        findings += yield from check_quantisation(plain)
        findings += yield from check_tokenizer(plain)
        has_adapter_inside = unwrapping and unwrapping.updates  # Its config belongs in the folder, for `repair`.
        leftovers = yield from check_leftovers(checkpoint)
        explained = {each.file for each in leftovers}
        findings = [each for each in findings if not (each.code is Code.OTHER_WEIGHTS and each.file in explained)]
        findings += [each for each in leftovers if not (has_adapter_inside and each.file == ADAPTER_CONFIG)]
        findings += yield from check_resuming(checkpoint, findings)
        if checksums:
            findings += yield from verify_checksums(checkpoint)
        report = CheckReport(
            name=name,
            path=str(checkpoint.path),
            kind=checkpoint.kind,
            tensor_count=len(checkpoint.tensors),
            scanned_bytes=scanned.scanned_bytes,
            scan_complete=not scanned.findings,
            non_finite=non_finite,
            findings=worst_first(findings),
        )
        if wait_for_comparison is None:
            return report
        yield ValuesScanned(report)
        return replace(
            report, findings=worst_first([*report.findings, *findings_in((yield from wait_for_comparison()))])
        )
