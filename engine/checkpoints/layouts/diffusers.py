"""A diffusers pipeline: a folder for each component, and each a checkpoint of its own."""

from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import PartMissing, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, whole_tensors
from weighbridge.engine.checkpoints.stored import Part
from weighbridge.engine.checkpoints.weight_sets import default_set, find_sets
from weighbridge.engine.util.units import some_of

from . import huggingface
from .folder import Folder

INDEX = "model_index.json"
_WEIGHTLESS = ("Scheduler", "Tokenizer", "TokenizerFast", "Processor", "ProcessorFast", "FeatureExtractor", "Guidance")


def claims(folder: Folder, entry: str | None) -> bool:
    return INDEX in folder.names and entry in (None, INDEX)


def open_folder(folder: Folder) -> Job[Checkpoint]:
    components = [
        name
        for name, value in folder.read_config(INDEX).items()
        if name.isidentifier() and isinstance(value, list) and value and isinstance(value[-1], str)
        if not value[-1].endswith(_WEIGHTLESS)
    ]
    parts: list[Part] = []
    findings = folder.findings
    for name in components:
        try:
            inner = folder.inner(name) if name in folder.names else None
            if inner is None or not (sets := find_sets(inner.names)):
                raise PartMissing(f"{INDEX} lists the component {name}, but it has no weights.", file=name)
            component = yield from huggingface.open_set(inner, default_set(sets))
        except WeighbridgeError as error:
            findings.append(error.finding)
            continue
        findings += (
            replace(each, file=f"{name}/{each.file}", message=f"In {name}: {each.message}")
            for each in component.findings
        )
        for part in component.parts:
            tensors = tuple(replace(tensor, name=f"{name}.{tensor.name}") for tensor in part.tensors)
            parts.append(replace(part, name=f"{name}/{part.name}", tensors=tensors))
    message, remedy = "This is a pipeline of several models.", f"Give one component's folder: {some_of(components, 8)}."
    refusal = Finding("error", Code.UNSUPPORTED, INDEX, message, remedy)
    return Checkpoint(
        folder.path, "diffusers", tuple(parts), whole_tensors(parts), tuple(findings), cannot_export=refusal
    )
