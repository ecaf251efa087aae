"""A model with fake weights, in which a few layers stand for all."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.api.requests import Step
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import decoder_layers, parsed_config

from .fake_tensors import Fakes

_BLOCK, _NESTED_BLOCK = 64, 256


class StandIn:
    """`leaders` has, for each layer, the one that is traced in its place: the first that is built like it.

    Layer 0 stands for itself alone, since its input is not another layer's output.
    """

    def __init__(self, config: dict[str, Any], step: Step) -> None:
        parsed, auto = parsed_config(config)
        self.auto_class: str = auto.__name__
        with torch.device("meta"):
            model = auto.from_config(parsed, dtype=recipe.weights_dtype(step))
        model.tie_weights()  # transformers 5.0 leaves this out on the meta device.
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.backbone, self.layers = model.base_model, decoder_layers(model)
        self.leaders = _leaders(
            self.layers, getattr(parsed.get_text_config(), "layer_types", None) or (), step.lora_targets
        )
        self.counts = Counter(self.leaders)
        self.idle = frozenset(range(len(self.layers))) - self.counts.keys()
        for number in self.idle:
            self._hollow_out(self.layers[number])
        self._returned: Any = None
        for number in self.counts:
            self.layers[number].register_forward_hook(self._note_return)
        if step.four_bit:
            _pack(model, step)
        with torch.device("meta"):
            self.model = recipe.with_lora(model, step)
        self.fakes = Fakes()
        self.fakes.routing.watch(self.model)
        self._make_fake(torch.float32 if step.float32_weights else None)

    def _hollow_out(self, layer: Any) -> None:
        for table in (layer._modules, layer._parameters, layer._buffers):
            table.clear()
        layer.forward = self._pass_on

    def _note_return(self, _layer: Any, _args: Any, output: Any) -> None:
        self._returned = None if isinstance(output, Tensor) else len(output)

    def _pass_on(self, hidden_states: Tensor, *_: Any, **__: Any) -> Any:
        return hidden_states if self._returned is None else (hidden_states, *[None] * (self._returned - 1))

    def _make_fake(self, floats: torch.dtype | None) -> None:
        made: dict[int, Tensor] = {}  # Tied weights stay tied.
        kept = []

        def fake(tensor: Any, *, is_parameter: bool) -> Tensor:
            if id(tensor) not in made:
                dtype = floats if floats and is_parameter and tensor.is_floating_point() else tensor.dtype
                new = torch.empty(tensor.shape, dtype=dtype)
                made[id(tensor)] = nn.Parameter(new, tensor.requires_grad) if is_parameter else new
                kept.append(tensor)
            return made[id(tensor)]

        with self.fakes.mode:
            for module in self.model.modules():
                if type(weight := module._parameters.get("weight")).__name__ == "Params4bit":
                    made[id(weight)] = _packed(module)
                    kept.append(weight)
                for table, is_parameter in ((module._parameters, True), (module._buffers, False)):
                    table.update({n: fake(t, is_parameter=is_parameter) for n, t in table.items() if t is not None})

    @property
    def packed_share(self) -> float:
        """Of the parameters, those in 4 bits."""

        def packed(module: Any) -> int:
            return sum(each.quant_state.shape.numel() for each in module.parameters() if hasattr(each, "quant_state"))

        return float(self.over_all_layers(packed) / self.parameters)

    def over_all_layers(self, measure: Any) -> int:
        """`measure` of the whole model, from that of the modules that are here."""
        repeats = sum((count - 1) * measure(self.layers[number]) for number, count in self.counts.items())
        return int(measure(self.model) + repeats)


def _leaders(layers: list[Any], layer_types: Any, targets: tuple[str, ...]) -> list[int]:
    """Flags tell apart, for one, the layer whose keys and values later ones share."""
    firsts: dict[object, int] = {}
    leaders = []
    for number, layer in enumerate(layers):
        shapes = tuple((name, tuple(parameter.shape)) for name, parameter in layer.named_parameters())
        flags = tuple(value for each in layer.modules() for value in vars(each).values() if isinstance(value, bool))
        named = tuple(target for target in targets if f".{number}." in f".{target}.")
        kind = (number == 0, type(layer), shapes, flags, named, *layer_types[number : number + 1])
        leaders.append(firsts.setdefault(kind, number))
    return leaders


def _pack(model: Any, step: Step) -> None:
    from transformers.integrations import replace_with_bnb_linear
    from transformers.quantizers.base import get_keys_to_not_convert

    replace_with_bnb_linear(model, get_keys_to_not_convert(model), recipe.four_bit_settings(step))
    model.is_loaded_in_4bit = True
    for module in model.modules():
        if type(module).__name__ == "Linear4bit" and module.bias is not None:
            module.bias.data = module.bias.data.to(recipe.compute_dtype(step))


def _packed(layer: Any) -> Tensor:
    """Two values to a byte, a byte of scale for each block, and a float for each block of those."""
    from bitsandbytes.functional import QuantState

    shape = torch.Size((layer.out_features, layer.in_features))
    blocks = math.ceil(shape.numel() / _BLOCK)
    nested = QuantState(
        torch.empty(math.ceil(blocks / _NESTED_BLOCK)),
        code=torch.empty(256),
        blocksize=_NESTED_BLOCK,
        dtype=torch.float32,
    )
    weight: Any = nn.Parameter(torch.empty(math.ceil(shape.numel() / 2), 1, dtype=torch.uint8), requires_grad=False)
    weight.quant_state = QuantState(
        torch.empty(blocks, dtype=torch.uint8),
        shape,
        torch.empty(16),
        _BLOCK,
        "nf4",
        layer.compute_dtype,
        torch.empty(()),
        nested,
    )
    packed: Tensor = weight
    return packed
