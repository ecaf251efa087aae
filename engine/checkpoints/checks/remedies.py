"""Works out which remedies can be carried out on a checked model, so that a front end offers only those."""

import re
from dataclasses import replace
from typing import Literal

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.results.checkpoints import CheckReport
from weighbridge.engine.checkpoints.checkpoint import Checkpoint

_RESUME_FROM = re.compile(r"Resume from (checkpoint-[0-9]+)")


def with_remedies(report: CheckReport, model: Checkpoint) -> CheckReport:
    """Add the commands that accept the model's layout, and the earlier checkpoint to go back to, to its report."""
    accepted_by: list[Literal["consolidate", "repair"]] = []
    if model.tensors and not model.export_error:
        accepted_by.append("consolidate")
        if model.naming == "transformers" and model.config:
            accepted_by.append("repair")
    is_distributed = any(each.code is Code.TRAINING_CHECKPOINT for each in report.findings)
    is_foreign = model.naming != "transformers" and model.format != "gguf"  # GGUF is meant for llama.cpp.
    return replace(
        report,
        accepted_by=tuple(accepted_by),
        needs_consolidation=bool(accepted_by) and (is_distributed or is_foreign),
        resume_from=_resume_from(report, model),
    )


def _resume_from(report: CheckReport, model: Checkpoint) -> str | None:
    """Return the path of the checkpoint that a `cannot-resume` finding recommends."""
    for finding in report.findings:
        if finding.code is Code.CANNOT_RESUME and (named := _RESUME_FROM.match(finding.remedy)):
            # The opened folder may be the run, one of its checkpoints, or a folder of weights in a checkpoint.
            candidates = (run / named[1] for run in (model.folder, *model.folder.parents[:2]))
            return next((str(path) for path in candidates if path.is_dir()), None)
    return None
