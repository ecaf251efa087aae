"""Checks a model that has just been written, as `weighbridge check` would, before it is moved into place."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Trait
from weighbridge.engine.api.errors import Refused
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.checks.all_checks import check_checkpoint
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.layouts.opening import open_checkpoint

from .shards import OutputTensor, write_shards


def write_checked(
    folder: Path,
    shards: Mapping[str, Sequence[OutputTensor]],
    known: Sequence[Finding] = (),
    metadata: Mapping[str, str] | None = None,
) -> Job[tuple[tuple[ShardInfo, ...], list[Finding]]]:
    """Write the shards beside their config, and check the folder. Return them, and what `check_output` returns.

    The trial load needs only names and shapes, so it runs while the values are written. The check reuses its answer.
    """
    config = read_json_object(folder / MODEL_CONFIG, []) if (folder / MODEL_CONFIG).exists() else {}
    tensors = tuple(JoinedTensor(each.name, each.dtype, each.shape, ()) for shard in shards.values() for each in shard)
    outline = Checkpoint(folder, "safetensors", (), tensors, (), naming="transformers", config=config)
    if against_config.applies(outline):
        with against_config.trying(outline) as trial_load:
            written = yield from write_shards(folder, shards, metadata)
            yield from trial_load()
    else:
        written = yield from write_shards(folder, shards, metadata)
    return written, (yield from check_output(folder, known))


def check_output(
    folder: Path, known: Sequence[Finding], *, compare_config: bool = True, copies_values: bool = False
) -> Job[list[Finding]]:
    """Raise if the model in `folder` has an error. Return its warnings, unless one of that code is `known` already.

    With `copies_values`, NaN and Inf are only warnings: a faithful copy of a diverged checkpoint can still be examined.
    """
    written = yield from open_checkpoint(folder)
    report = yield from check_checkpoint(written, folder.name, compare_config=compare_config, checksums=False)
    findings = [
        replace(each, severity="warning", message=f"As in the source, {each.message}")
        if copies_values and each.has(Trait.NON_FINITE)
        else each
        for each in report.findings
    ]
    if errors := errors_in(findings):
        message = f"Nothing was written, because the output failed its check. {errors[0].message}"
        raise Refused(replace(errors[0], message=message))
    known_codes = {each.code for each in known}
    return [each for each in findings if each.severity == "warning" and each.code not in known_codes]
