"""Turns the results of a scan into findings."""

from collections.abc import Iterator, Sequence

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import Kind, NonFinite
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.util.units import abbreviated_list, format_shape, plural

_CAUSE: dict[Kind, str] = {
    "model": "The file was damaged in transfer, or the training or conversion that wrote it overflowed.",
    "adapter": "The fault is in the trained adapter, not in the base model or the server: its training diverged.",
}
_REMEDY: dict[Kind, str] = {
    "model": "Download or copy the file again. If that does not help, go back to an earlier checkpoint, or "
    "convert again in bf16.",
    "adapter": "Go back to an earlier checkpoint, or retrain in bf16 or with a lower learning rate.",
}


def value_findings(non_finite: Sequence[NonFinite], kind: Kind, tensor_count: int) -> Iterator[Finding]:
    """Yield one error for all the tensors that hold NaN, and one for all those that hold Inf."""
    for code, label, affected in (
        (
            Code.NAN_VALUES,
            "NaN",
            [(bad, bad.nan_count, bad.first_nan) for bad in non_finite if bad.first_nan is not None],
        ),
        (
            Code.INF_VALUES,
            "Inf",
            [(bad, bad.inf_count, bad.first_inf) for bad in non_finite if bad.first_inf is not None],
        ),
    ):
        if not affected:
            continue
        first, count, position = affected[0]
        files = list(dict.fromkeys(bad.file for bad, _, _ in affected))
        where = f", in {abbreviated_list(files)}" if len(files) > 1 else ""
        verb = f"holds {label}:" if len(affected) == 1 else f"hold {label}{where}; the first is"
        message = (
            f"{len(affected):,} of {plural(tensor_count, 'tensor')} {verb} {first.tensor} "
            f"({count:,} {label}, first at {format_shape(position)}). {_CAUSE[kind]}"
        )
        yield Finding("error", code, first.file, message, _REMEDY[kind], first.tensor)


def unchecked_types(tensors: Sequence[JoinedTensor]) -> Iterator[Finding]:
    """Yield a note if some tensors have a quantised type that the scan cannot check."""
    if unchecked := [t for t in tensors if t.dtype.block > 1 and not t.dtype.scale_offsets]:
        types = abbreviated_list(sorted({tensor.dtype.name for tensor in unchecked}))
        message = f"The values of {plural(len(unchecked), 'tensor')} were not checked: Weighbridge cannot scan {types}."
        remedy = "Run llama.cpp with --check-tensors, or update Weighbridge."
        yield Finding("note", Code.TYPE_UNCHECKED, unchecked[0].file, message, remedy, unchecked[0].name)
