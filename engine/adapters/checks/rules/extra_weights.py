"""Matches the trained weights that lie beside an adapter to the base model, and warns that PEFT does not load them."""

from collections.abc import Iterator

from weighbridge.engine.adapters.adapter import ExtraFile
from weighbridge.engine.adapters.arrays import LazyArray
from weighbridge.engine.adapters.base.base_model import BaseModel, BaseWeight
from weighbridge.engine.adapters.checks.context import AdapterContext, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import DTYPES, abbreviated_list, format_shape, plural


def replaced_weights(file: ExtraFile, base: BaseModel) -> dict[str, BaseWeight]:
    """Map the names in the file to the base weights that they replace, leaving out the names that have none."""
    found = (
        (name, base.weights.get(name) or base.aliases.get(name) or base.weight_like(name)) for name in file.weights
    )
    return {name: weight for name, weight in found if weight}


def obstacle_to_merging(file: ExtraFile, base: BaseModel) -> str | None:
    """Say why the file does not map exactly on to the base model, or return None if it does."""
    replaced = replaced_weights(file, base)
    if absent := [array.name for name, array in file.weights.items() if name not in replaced]:
        return f"the base model has no weight for {abbreviated_list(absent)}"
    for name, weight in replaced.items():
        array = file.weights[name]
        if array.shape != weight.shape and not _is_resized(array, weight, base):
            return f"{name} is {format_shape(array.shape)}, but the base model's is {format_shape(weight.shape)}"
        if array.dtype.name not in (*DTYPES, "float64", *(source.dtype.name for source in weight.sources)):
            return f"{name} is stored as {array.dtype.name}, so it is probably quantised"
    return None


def _is_resized(array: LazyArray, weight: BaseWeight, base: BaseModel) -> bool:
    has_row_per_token = weight.shape[:1] == (base.vocab_size,)
    return (
        has_row_per_token
        and len(array.shape) == len(weight.shape)
        and array.shape[1:] == weight.shape[1:]
        and array.elements > 0
    )


def describe_weights(file: ExtraFile) -> str:
    """Return the file's contents for a message, as in "2 trained weights (a, b)"."""
    return f"{plural(len(file.weights), 'trained weight')} ({abbreviated_list(list(file.weights))})"


def weights_beside_adapter(context: AdapterContext) -> Iterator[Fault]:
    """Warn about each file of trained weights that a loader of the adapter leaves out."""
    base = context.base
    for file in context.adapter.extra_files:
        message = (
            f"{file.path.name} holds {describe_weights(file)} beside the adapter. Neither PEFT nor a server loads "
            "this file, so with the adapter alone the model differs from the trained one."
        )
        if base and base.has_exact_names and (obstacle := obstacle_to_merging(file, base)):
            remedy = f"Load it with the code that trained it. It cannot be merged into this base, because {obstacle}."
        else:
            remedy = "Run `weighbridge merge`, which includes the file, or load it into the base before the adapter."
        yield context.fault("warning", Code.WEIGHTS_BESIDE_ADAPTER, message, remedy, file=file.path.name)
