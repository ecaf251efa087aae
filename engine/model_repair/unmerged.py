"""Merges a LoRA adapter that was saved inside its model, by treating the two parts as an adapter and its base."""

from dataclasses import dataclass, replace
from typing import Any

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.base.opening import base_from_checkpoint
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.opening import OpenedAdapter
from weighbridge.engine.adapters.merge.merged_model import build_merged_model
from weighbridge.engine.adapters.merge.output import output_shards
from weighbridge.engine.adapters.merge.preflight import check_mergeable
from weighbridge.engine.adapters.repair.plan import plan_repair
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, errors_in
from weighbridge.engine.api.requests import Repair
from weighbridge.engine.api.results.adapters import Edit
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.sources.locate import Source
from weighbridge.engine.util.units import plural
from weighbridge.engine.writing.shards import OutputTensor

_IN_THE_MODEL_ALREADY = ("modules_to_save", "base_model_name_or_path", "bias", "init_lora_weights", "task_type")
"""Config fields about full weights and the base, which a whole model's state dict holds as training left them."""


@dataclass(frozen=True)
class Merged:
    """The merged model, whose values are computed as they are written. It has no shards if `findings` has an error."""

    shards: dict[str, list[OutputTensor]]
    config: dict[str, Any]
    edits: list[Edit]
    findings: list[Finding]


def merge_adapter_inside(
    source: Source, stored: Checkpoint, model: Checkpoint, updates: frozenset[str], request: Repair
) -> Job[Merged]:
    """Merge the tensors of `stored` that are named in `updates` into `model`, which is `stored` without them."""
    config = _adapter_config(stored)
    if request.alpha is None and config.get("lora_alpha") is None:
        message = "The adapter inside the model cannot be merged without its lora_alpha, which no tensor records."
        remedy = f"Give --alpha, or copy the run's {ADAPTER_CONFIG} into the folder."
        return Merged({}, model.config, [], [Finding("error", Code.LORA_UNMERGED, ADAPTER_CONFIG, message, remedy)])

    tensors = tuple(each for each in stored.tensors if each.name in updates)
    part = replace(stored, tensors=tensors, kind="adapter", config=config, findings=())
    opened = OpenedAdapter(formats.read(part), part, (), ())
    base = yield from base_from_checkpoint(source, model, opened.adapter)
    plan = yield from plan_repair(request, opened, base, None)
    if errors := errors_in(plan.findings):
        return Merged({}, model.config, [], errors)

    adapter = plan.context.adapter
    context = AdapterContext(adapter, (yield from base_from_checkpoint(source, replace(model, findings=()), adapter)))
    findings = yield from check_mergeable(context, ())
    merged = yield from build_merged_model(context)
    description = f"Merge the adapter into {plural(len(adapter.modules), 'module')}, "
    description += f"with lora_alpha {adapter.settings.get('lora_alpha'):g}."
    description += " This assumes that `merge_adapter()` had not added it to the weights already"
    description += "." if config else ", and the standard scale of alpha / r, not rsLoRA's."
    return Merged(output_shards(merged, None), merged.config, [Edit(Code.LORA_UNMERGED, description)], findings)


def _adapter_config(stored: Checkpoint) -> dict[str, Any]:
    folders = (stored.companion_folder, stored.folder, stored.folder / "lora_adapter")  # The last is verl's.
    paths = (folder / ADAPTER_CONFIG for folder in folders)
    config = next((read_json_object(path, []) for path in paths if path.exists()), {})
    return {key: value for key, value in config.items() if key not in _IN_THE_MODEL_ALREADY}
