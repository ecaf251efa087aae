"""Lists a checkpoint, from its headers alone."""

from collections import Counter

from weighbridge.engine.adapters.formats import recognition
from weighbridge.engine.api.events import Job, Status, TensorsListed
from weighbridge.engine.api.findings import worst_first
from weighbridge.engine.api.requests import Inspect
from weighbridge.engine.api.results.checkpoints import Inspection, PartInfo, TensorInfo
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.convert.conversion import config_value
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.sources.locate import open_source

from .workspace import Workspace

_BATCH_TENSORS = 500  # A front end decodes a batch in a few milliseconds.


def inspect(request: Inspect, _: Workspace) -> Job[Inspection]:
    source, opened = yield from open_source(request.path, "headers")
    checkpoint = recognition.recognise(opened)
    tensors = yield from _describe_tensors(checkpoint)
    for start in range(0, len(tensors), _BATCH_TENSORS):
        yield TensorsListed(tuple(tensors[start : start + _BATCH_TENSORS]))

    distinct = [tensor for tensor in tensors if not tensor.tied_to]
    bytes_by_dtype: Counter[str] = Counter()
    for tensor in distinct:
        bytes_by_dtype[tensor.dtype] += tensor.size_bytes
    return Inspection(
        name=source.name,
        path=request.path if source.remote else str(checkpoint.path),
        kind=checkpoint.kind,
        format=checkpoint.format,
        hyperparameters=hyperparameters.from_checkpoint(checkpoint),
        adapter=recognition.summary(checkpoint) if checkpoint.kind == "adapter" else None,
        parts=tuple(
            PartInfo(part.name, part.size_bytes, len(part.tensors), part.fault.code if part.fault else None)
            for part in checkpoint.parts
        ),
        tensor_count=len(tensors),
        parameters=sum(tensor.parameters for tensor in distinct),
        bytes_by_dtype=dict(bytes_by_dtype.most_common()),
        assumed={key: config_value(checkpoint.config, key) for key in checkpoint.assumed},
        on_hub=source.remote is not None,
        findings=worst_first(checkpoint.findings),
    )


def _describe_tensors(checkpoint: Checkpoint) -> Job[list[TensorInfo]]:
    yield Status("Listing tensors")
    places = recognition.places(checkpoint.by_name) if checkpoint.kind == "adapter" else {}
    ties = {part.name: part.ties() for part in checkpoint.parts}
    described = [
        TensorInfo(
            tensor.name,
            tensor.shape,
            tensor.dtype.name,
            tensor.file,
            tensor.elements,
            tensor.size_bytes,
            ties[tensor.file].get(tensor.name),
            *places.get(tensor.name, (None, None)),
        )
        for tensor in checkpoint.tensors
    ]
    yield None
    return sorted(described, key=lambda tensor: natural_key(tensor.name))
