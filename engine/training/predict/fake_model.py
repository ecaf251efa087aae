"""A model with fake weights, in which a few decoder layers represent all of them."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import decoder_layers, parsed_config
from weighbridge.engine.training.traces import Inventory, Weight

from . import fake_four_bit
from .fake_tensors import Fakes

SETTINGS = (
    *("dtype", "lora_rank", "lora_targets", "lora_dropout", "four_bit", "double_quant", "float32_weights"),
    *("autocast", "trainer", "gpus", "sharding"),
)
"""The settings of a run that decide how its fake model is built."""


class FakeModel:
    """A transformers model, wrapped by PEFT if the run has LoRA, that allocates no real memory.

    Of the layers that are built alike, the first represents the rest, which are emptied and return their input. Layer 0
    represents only itself, since its input is not another layer's output.
    """

    def __init__(self, config: dict[str, Any], run: Run) -> None:
        parsed, auto = parsed_config(config)
        self.auto_class: str = auto.__name__
        with torch.device("meta"):
            base = auto.from_config(parsed, dtype=recipe.loading_dtype(run))
        base.tie_weights()  # transformers 5.0 leaves this out on the meta device.
        self.parameters = sum(parameter.numel() for parameter in base.parameters())
        self.base, self.backbone, self.layers = base, base.base_model, decoder_layers(base)
        layer_types = getattr(parsed.get_text_config(), "layer_types", None) or ()
        self._representatives = _representatives(self.layers, layer_types, run.lora_targets)
        self.skipped = frozenset(range(len(self.layers))) - set(self._representatives)
        self.traced_layers = [layer for number, layer in enumerate(self.layers) if number not in self.skipped]
        self._empty_the_skipped_layers()
        if run.four_bit:
            fake_four_bit.replace_linear_layers(base, run)
        with torch.device("meta"):
            self.model = recipe.with_lora(base, run)
        if run.trainer == "dpo":  # DPOTrainer turns all dropout off.
            for dropout in (each for each in self.model.modules() if isinstance(each, nn.Dropout)):
                dropout.p = 0
        self.fakes = Fakes()
        self.fakes.routing.watch(self.model)
        self._make_tensors_fake(run)
        self.inventory = Inventory(tuple(self._weights(run)), tuple(self._representatives))

    def _empty_the_skipped_layers(self) -> None:
        output_length: int | None = None  # Of the tuple that the layers return, if they return one.

        def record_output(_layer: Any, _args: Any, output: Any) -> None:
            nonlocal output_length
            output_length = None if isinstance(output, Tensor) else len(output)

        def return_input(hidden_states: Tensor, *_: Any, **__: Any) -> Any:
            return hidden_states if output_length is None else (hidden_states, *[None] * (output_length - 1))

        for layer in self.traced_layers:
            layer.register_forward_hook(record_output)
        for layer in (self.layers[number] for number in self.skipped):
            for table in (layer._modules, layer._parameters, layer._buffers):
                table.clear()
            layer.forward = return_input

    def _make_tensors_fake(self, run: Run) -> None:
        fakes: dict[Tensor, Tensor] = {}  # Tied weights stay tied.

        def fake_of(tensor: Tensor, module: Any) -> Tensor:
            if fake_four_bit.is_four_bit(tensor):
                return fake_four_bit.fake_weight(module, run)
            if not isinstance(tensor, nn.Parameter):
                return torch.empty(tensor.shape, dtype=tensor.dtype)
            return nn.Parameter(torch.empty(tensor.shape, dtype=_dtype_in_a_step(tensor, run)), tensor.requires_grad)

        with self.fakes.mode:
            for module in self.model.modules():
                for table in (module._parameters, module._buffers):
                    for name, tensor in table.items():
                        if tensor is not None:
                            table[name] = fakes[tensor] = fakes[tensor] if tensor in fakes else fake_of(tensor, module)

    def _weights(self, run: Run) -> Iterator[Weight]:
        """Yield the weights of the whole model, with each skipped layer's copied from its representative."""
        in_layers = {tensor for layer in self.layers for _, tensor in _named_tensors(layer)}
        for name, tensor in _named_tensors(self.base):
            if tensor not in in_layers:
                yield _describe(name, None, tensor, run)
        paths = {module: path for path, module in self.base.named_modules()}
        own = {
            number: [_describe(name, number, tensor, run) for name, tensor in _named_tensors(self.layers[number])]
            for number in set(self._representatives)
        }
        for number, representative in enumerate(self._representatives):
            for weight in own[representative]:
                yield weight._replace(name=f"{paths[self.layers[number]]}.{weight.name}", layer=number)


def _named_tensors(module: Any) -> list[tuple[str, Tensor]]:
    return [*module.named_parameters(), *module.named_buffers()]


def _dtype_in_a_step(parameter: Tensor, run: Run) -> torch.dtype:
    """Return the dtype that a parameter has in forward and backward, after PEFT, TRL and FSDP have cast it."""
    if not parameter.is_floating_point():
        return parameter.dtype
    if run.is_mixed_precision and run.is_sharded:  # FSDP casts each layer as it gathers it.
        return recipe.compute_dtype(run)
    if run.is_trl and run.four_bit and run.is_mixed_precision and run.dtype == "bfloat16" and parameter.requires_grad:
        return torch.bfloat16
    return torch.float32 if run.float32_weights else parameter.dtype


def _describe(name: str, layer: int | None, tensor: Any, run: Run) -> Weight:
    loaded_bytes = recipe.loading_dtype(run).itemsize
    if scales := recipe.quantisation_tensors(tensor):
        scales_bytes = tuple(each.nbytes for each in scales)
        return Weight(name, layer, tuple(tensor.quant_state.shape), 0.5, loaded_bytes, "base", False, scales_bytes)
    shape, item_bytes = tuple(tensor.shape), tensor.element_size()
    if not isinstance(tensor, nn.Parameter):
        return Weight(name, layer, shape, item_bytes, item_bytes, "buffer", False)
    if run.lora_rank and tensor.requires_grad:
        return Weight(name, layer, shape, item_bytes, item_bytes, "adapter", True)
    return Weight(name, layer, shape, item_bytes, loaded_bytes, "base", tensor.requires_grad)


def _representatives(layers: list[Any], layer_types: Any, lora_targets: tuple[str, ...]) -> list[int]:
    """Return, for each layer, the number of the first one that is built like it.

    Boolean attributes count too: they set apart, for example, the layer whose keys and values later ones share.
    """
    firsts: dict[object, int] = {}
    representatives = []
    for number, layer in enumerate(layers):
        shapes = tuple((name, tuple(parameter.shape)) for name, parameter in layer.named_parameters())
        flags = tuple(value for each in layer.modules() for value in vars(each).values() if isinstance(value, bool))
        own_targets = tuple(target for target in lora_targets if f".{number}." in f".{target}.")
        kind = (number == 0, type(layer), shapes, flags, own_targets, *layer_types[number : number + 1])
        representatives.append(firsts.setdefault(kind, number))
    return representatives
