"""Lists a checkpoint's tensors and summarises it, from its headers alone."""

from collections import Counter
from collections.abc import Mapping

from weighbridge.engine.api.events import Job, Status, TensorsListed
from weighbridge.engine.api.findings import worst_first
from weighbridge.engine.api.results.checkpoints import Inspection, ShardInfo, TensorInfo
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.convert.conversion import get_config_value
from weighbridge.engine.checkpoints.names import natural_key

TENSORS_PER_EVENT = 500  # A front end decodes this many in a few milliseconds.
Places = Mapping[str, tuple[int | None, str]]
"""The layer and the module of the base model that each of an adapter's tensors belongs to."""


def list_checkpoint(checkpoint: Checkpoint, name: str, places: Places) -> Job[Inspection]:
    """Send the tensors in `TensorsListed` events, and return the summary, in which tied tensors count once."""
    tensors = yield from _describe_tensors(checkpoint, places)
    for start in range(0, len(tensors), TENSORS_PER_EVENT):
        yield TensorsListed(tuple(tensors[start : start + TENSORS_PER_EVENT]))

    distinct = [tensor for tensor in tensors if not tensor.tied_to]
    bytes_by_dtype: Counter[str] = Counter()
    for tensor in distinct:
        bytes_by_dtype[tensor.dtype] += tensor.size_bytes
    return Inspection(
        name=name,
        path=str(checkpoint.path),
        kind=checkpoint.kind,
        format=checkpoint.format,
        hyperparameters=hyperparameters.from_checkpoint(checkpoint),
        adapter=None,
        parts=tuple(
            ShardInfo(shard.name, shard.size_bytes, len(shard.tensors), shard.fault.code if shard.fault else None)
            for shard in checkpoint.shards
        ),
        tensor_count=len(tensors),
        parameters=sum(tensor.parameters for tensor in distinct),
        bytes_by_dtype=dict(bytes_by_dtype.most_common()),
        assumed={key: get_config_value(checkpoint.config, key) for key in checkpoint.assumed},
        on_hub=False,
        findings=worst_first(checkpoint.findings),
    )


def _describe_tensors(checkpoint: Checkpoint, places: Places) -> Job[list[TensorInfo]]:
    yield Status("Listing tensors")
    ties = {shard.name: shard.tied_tensors() for shard in checkpoint.shards}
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
