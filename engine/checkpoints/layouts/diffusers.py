"""The layout of a diffusers pipeline: one subfolder for each component, each with a checkpoint of its own."""

from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import ShardMissing, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, unsplit_tensors
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.util.units import abbreviated_list

from . import huggingface
from .folder import Folder
from .grouping import default_group, group_files
from .layout import FolderLayout

INDEX = "model_index.json"
_CLASSES_WITHOUT_WEIGHTS = (
    "Scheduler",
    "Tokenizer",
    "TokenizerFast",
    "Processor",
    "ProcessorFast",
    "FeatureExtractor",
    "Guidance",
)


def matches(folder: Folder, entry: str | None) -> bool:
    return INDEX in folder.names and entry in (None, INDEX)


def open_folder(folder: Folder) -> Job[Checkpoint]:
    components = [
        name
        for name, value in folder.read_config(INDEX).items()
        if name.isidentifier() and isinstance(value, list) and value and isinstance(value[-1], str)
        if not value[-1].endswith(_CLASSES_WITHOUT_WEIGHTS)
    ]
    shards: list[Shard] = []
    findings = folder.findings
    for name in components:
        try:
            subfolder = folder.subfolder(name) if name in folder.names else None
            if subfolder is None or not (groups := group_files(subfolder.names)):
                raise ShardMissing(f"{INDEX} lists the component {name}, but it has no weights.", file=name)
            component = yield from huggingface.open_files(subfolder, default_group(groups))
        except WeighbridgeError as error:
            findings.append(error.finding)
            continue
        findings += (
            replace(each, file=f"{name}/{each.file}", message=f"In {name}: {each.message}")
            for each in component.findings
        )
        for shard in component.shards:
            tensors = tuple(replace(tensor, name=f"{name}.{tensor.name}") for tensor in shard.tensors)
            shards.append(replace(shard, name=f"{name}/{shard.name}", tensors=tensors))
    message = "This is a diffusers pipeline, which holds several models."
    remedy = f"Give one component's folder: {abbreviated_list(components, 8)}."
    export_error = Finding("error", Code.UNSUPPORTED, INDEX, message, remedy)
    return Checkpoint(
        folder.path, "diffusers", tuple(shards), unsplit_tensors(shards), tuple(findings), export_error=export_error
    )


LAYOUT = FolderLayout(matches, open_folder)
