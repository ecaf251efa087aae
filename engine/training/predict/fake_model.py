"""A model with fake weights, in which a few decoder layers represent all of them."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import recipe
from weighbridge.engine.training.step.models import backbone_of, decoder_layers, parsed_config
from weighbridge.engine.training.traces import Inventory, Weight

from . import fake_four_bit, skipping
from .building import build_on_meta
from .fake_tensors import Fakes
from .omissions import omissions_of
from .token_loops import LoopLengths

SETTINGS = (
    *("dtype", "lora_rank", "lora_targets", "lora_dropout", "four_bit", "double_quant", "float32_weights"),
    *("autocast", "trainer", "gpus", "sharding"),
)
"""The settings of a run that decide how its fake model is built."""


class FakeModel:
    """A transformers model, wrapped by PEFT if the run has LoRA, that allocates no real memory.

    Of the layers that are built alike, the first represents the rest, which are emptied and return their input. With
    `every_layer`, none is emptied. `lora_excluded` names the linear layers that "all-linear" has to leave out.
    """

    def __init__(self, config: dict[str, Any], run: Run, *, every_layer: bool = False) -> None:
        parsed, auto = parsed_config(config)
        self.auto_class: str = auto.__name__
        self.base = base = build_on_meta(parsed, auto, recipe.loading_dtype(run))
        self.parameters = sum(parameter.numel() for parameter in base.parameters())
        self.backbone, self.layers = backbone_of(base), decoder_layers(base)
        names = {type(each).__module__ for layer in self.layers for each in layer.modules()}
        self.code = [sys.modules[name] for name in sorted(names) if name.startswith("transformers.models.")]
        self.short_loops: LoopLengths = {}
        self.omissions = omissions_of(parsed, base, self.layers, self.code)
        self.lora_excluded = recipe.lora_exclusions(base, run)
        unquantised = fake_four_bit.unquantised_modules(config)
        self._representatives = list(range(len(self.layers)))
        if not every_layer:
            layer_types = getattr(parsed.get_text_config(), "layer_types", None) or ()
            singled_out = [*run.lora_targets, *(unquantised or ())]
            self._representatives = skipping.representatives(self.layers, layer_types, singled_out)
        self.skipped = frozenset(range(len(self.layers))) - set(self._representatives)
        self.traced_layers = [layer for number, layer in enumerate(self.layers) if number not in self.skipped]
        skipping.empty_layers([self.layers[number] for number in self.skipped], self.traced_layers)
        if run.four_bit:
            fake_four_bit.replace_linear_layers(base, run, unquantised)
        with torch.device("meta"):
            self.model = recipe.with_lora(base, run)
        if run.trainer == "dpo":  # DPOTrainer turns all dropout off.
            for dropout in (each for each in self.model.modules() if isinstance(each, nn.Dropout)):
                dropout.p = 0
        self.fakes = Fakes()
        self.fakes.routing.watch(self.model)
        self._make_tensors_fake(run)
        self._tensors, weights = zip(*self._weights(run), strict=True)
        self.inventory = Inventory(weights, tuple(self._representatives))

    def train_only(self, parameters: set[Tensor]) -> None:
        """Note that a step gives gradients to these parameters alone. The optimizer keeps no state for the others.

        A step on text does not reach a vision tower, for example.
        """
        pairs = zip(self._tensors, self.inventory.weights, strict=True)
        weights = tuple(weight._replace(is_trained=tensor in parameters) for tensor, weight in pairs)
        self.inventory = self.inventory._replace(weights=weights)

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
        self._loaded_item_bytes = {fake: tensor.element_size() for tensor, fake in fakes.items()}

    def _weights(self, run: Run) -> Iterator[tuple[Tensor, Weight]]:
        """Yield the weights of the whole model, each with its tensor. A skipped layer has its representative's."""
        in_layers = {tensor for layer in self.layers for _, tensor in _named_tensors(layer)}
        for name, tensor in _named_tensors(self.base):
            if tensor not in in_layers:
                yield tensor, _describe(name, None, tensor, self._loaded_item_bytes[tensor], run)
        paths = {module: path for path, module in self.base.named_modules()}
        own: dict[int, list[tuple[Tensor, Weight]]] = {}
        for number in sorted(set(self._representatives)):
            named = [(name, tensor) for name, tensor in _named_tensors(self.layers[number]) if tensor in in_layers]
            own[number] = [(t, _describe(name, number, t, self._loaded_item_bytes[t], run)) for name, t in named]
            in_layers -= {tensor for _, tensor in named}  # A weight that layers share belongs to the first of them.
        for number, representative in enumerate(self._representatives):
            for tensor, weight in own[representative]:
                yield tensor, weight._replace(name=f"{paths[self.layers[number]]}.{weight.name}", layer=number)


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


def _describe(name: str, layer: int | None, tensor: Any, loaded_bytes: int, run: Run) -> Weight:
    if scales := recipe.quantisation_tensors(tensor):
        scales_bytes, loaded_bytes = tuple(each.nbytes for each in scales), recipe.loading_dtype(run).itemsize
        return Weight(name, layer, tuple(tensor.quant_state.shape), 0.5, loaded_bytes, "base", False, scales_bytes)
    shape, item_bytes = tuple(tensor.shape), tensor.element_size()
    if not isinstance(tensor, nn.Parameter):
        return Weight(name, layer, shape, item_bytes, item_bytes, "buffer", False)
    if run.lora_rank and tensor.requires_grad:
        return Weight(name, layer, shape, item_bytes, item_bytes, "adapter", True)
    return Weight(name, layer, shape, item_bytes, loaded_bytes, "base", tensor.requires_grad)
