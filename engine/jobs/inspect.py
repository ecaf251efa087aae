"""`inspect` reads the headers; `check` reads every value too."""

from collections import Counter

from ..adapters import peft
from ..checkpoints import hyperparameters
from ..checkpoints.folder import open_checkpoint
from ..checkpoints.names import natural_key
from ..checkpoints.scan import scan
from ..checkpoints.stored import Checkpoint
from ..checkpoints.value_findings import value_findings
from ..events import Job, Status, TensorsListed
from ..findings import worst_first
from ..requests import Check, Inspect
from ..results import CheckReport, Inspection, PartInfo, TensorInfo
from ..sources import locate
from .workspace import Workspace

_BATCH_TENSORS = 500  # A front end decodes a batch in a few milliseconds.


def inspect(request: Inspect, _: Workspace) -> Job[Inspection]:
    source = yield from locate(request.path)
    checkpoint = peft.recognise((yield from open_checkpoint(source.path)))
    tensors = yield from _describe_tensors(checkpoint)
    for start in range(0, len(tensors), _BATCH_TENSORS):
        yield TensorsListed(tuple(tensors[start : start + _BATCH_TENSORS]))

    distinct = [tensor for tensor in tensors if not tensor.tied_to]
    bytes_by_dtype: Counter[str] = Counter()
    for tensor in distinct:
        bytes_by_dtype[tensor.dtype] += tensor.size_bytes
    return Inspection(
        name=source.name,
        path=str(checkpoint.path),
        kind=checkpoint.kind,
        format=next((part.format for part in checkpoint.parts if part.format), "unknown"),
        hyperparameters=hyperparameters.from_checkpoint(checkpoint),
        adapter=peft.settings(checkpoint.config) if checkpoint.kind == "adapter" else None,
        parts=tuple(
            PartInfo(part.path.name, part.size_bytes, len(part.tensors), part.fault.code if part.fault else None)
            for part in checkpoint.parts
        ),
        tensor_count=len(tensors),
        parameters=sum(tensor.parameters for tensor in distinct),
        bytes_by_dtype=dict(bytes_by_dtype.most_common()),
        findings=worst_first(checkpoint.findings),
    )


def check(request: Check, _: Workspace) -> Job[CheckReport]:
    source = yield from locate(request.path)
    checkpoint = peft.recognise((yield from open_checkpoint(source.path)))
    scanned = yield from scan(checkpoint.parts)
    non_finite = tuple(sorted(scanned.non_finite, key=lambda bad: natural_key(bad.tensor)))
    in_values = value_findings(non_finite, checkpoint.kind, checkpoint.tensor_count)
    return CheckReport(
        name=source.name,
        path=str(checkpoint.path),
        kind=checkpoint.kind,
        tensor_count=checkpoint.tensor_count,
        scanned_bytes=scanned.scanned_bytes,
        scan_complete=not scanned.findings,
        non_finite=non_finite,
        findings=worst_first((*checkpoint.findings, *scanned.findings, *in_values)),
    )


def _describe_tensors(checkpoint: Checkpoint) -> Job[list[TensorInfo]]:
    names = (tensor.name for part in checkpoint.parts for tensor in part.tensors)
    places = peft.places(names) if checkpoint.kind == "adapter" else {}
    described = []
    for part in checkpoint.parts:
        yield Status("Listing tensors")
        file, ties = part.path.name, part.ties()
        for tensor in part.tensors:
            layer, module = places.get(tensor.name, (None, None))
            described.append(
                TensorInfo(
                    name=tensor.name,
                    shape=tensor.shape,
                    dtype=tensor.dtype.name,
                    file=file,
                    parameters=tensor.elements,
                    size_bytes=tensor.size_bytes,
                    tied_to=ties.get(tensor.name),
                    layer=layer,
                    module=module,
                )
            )
    return sorted(described, key=lambda tensor: natural_key(tensor.name))
