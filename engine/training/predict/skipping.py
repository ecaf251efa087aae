"""Chooses the decoder layers that represent the others in a trace, and empties those others."""

import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor


def representatives(layers: list[Any], layer_types: Sequence[Any], module_names: Sequence[str]) -> list[int]:
    """Return, for each layer, the index of the first layer that is built like it, and so can be traced in its place.

    `module_names` are the modules that the run treats specially, such as LoRA's targets. A name that includes a layer's
    index sets that layer apart. Layer 0 represents only itself, since its input is not another layer's output. A layer
    that shares weights with another also represents only itself.
    """
    uses = Counter(parameter for layer in layers for parameter in layer.parameters())
    firsts: dict[object, int] = {}
    found = []
    for number, layer in enumerate(layers):
        is_unique = number == 0 or any(uses[parameter] > 1 for parameter in layer.parameters())
        own_names = tuple(name for name in module_names if f".{number}." in f".{name}.")
        kind = number if is_unique else (_structure(layer), own_names, *layer_types[number : number + 1])
        found.append(firsts.setdefault(kind, number))
    return found


def _structure(layer: Any) -> tuple[object, ...]:
    """Return a layer's modules and shapes, and which of their options are on.

    The options set apart, for example, the layer whose keys and values later ones share, or those with a sparse MLP.
    """
    shapes = tuple((name, parameter.shape, parameter.dtype) for name, parameter in layer.named_parameters())
    values = (value for module in layer.modules() for value in vars(module).values())
    options = tuple(bool(value) for value in values if value is None or isinstance(value, int | float))
    return tuple(map(type, layer.modules())), shapes, options


def empty_layers(skipped: list[Any], traced: list[Any]) -> None:
    """Make the skipped layers hold no weights and return their input.

    If the model's layers return tuples, a skipped layer returns its input followed by the other outputs of the last
    traced layer, which the next traced layer may need. Those tensors are held by weak references, so they live no
    longer than the model itself keeps them.
    """
    rest: list[Any] | None = None

    def record_output(_layer: Any, _args: Any, output: Any) -> None:
        nonlocal rest
        rest = None if isinstance(output, Tensor) else [_weak(each) for each in output[1:]]

    def return_input(hidden_states: Tensor, *_: Any, **__: Any) -> Any:
        return hidden_states if rest is None else (hidden_states, *(each and each() for each in rest))

    for layer in traced:
        layer.register_forward_hook(record_output)
    for layer in skipped:
        for table in (layer._modules, layer._parameters, layer._buffers):
            vars(layer).update(table)  # The model's loop over its layers may still read their attributes.
            table.clear()
        layer.forward = return_input


def _weak(value: Any) -> weakref.ref[Tensor] | None:
    return weakref.ref(value) if isinstance(value, Tensor) else None
