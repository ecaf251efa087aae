"""FP8: weights in their full shape, with one scale for each block of them or for the whole tensor."""

from typing import Any

from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer, Shape, is_fp8
from weighbridge.engine.checkpoints.quantisation.patterns import substring_rule
from weighbridge.engine.util.integers import ceil_div

from .method import Method, group_size_of, is_size, wrong_shape

_WEIGHT_SCALES = ("weight_scale_inv", "weight_scale", "scale", "qscale_weight")
"""The names that transformers, vLLM, DeepSeek and Mistral give to a weight's scales."""
_INPUT_SCALES = ("input_scale", "activation_scale", "act_scale", "qscale_act", "weight_activation_scale")


def has_fp8_weight(layer: Layer) -> bool:
    return (codes := layer.codes) is not None and is_fp8(codes.dtype)


def block_grid(shape: Shape, block: Any) -> Shape | None:
    """Return the number of blocks along each side of a matrix, or None unless `block` is a pair of sizes."""
    if not (isinstance(block, list) and len(block) == 2 and all(map(is_size, block))):
        return None
    return tuple(map(ceil_div, shape, block))


def _first_stored(layer: Layer, leaves: tuple[str, ...]) -> str:
    return next((leaf for leaf in leaves if leaf in layer.tensors), leaves[0])


class Fp8(Method):
    title = "FP8"
    names = ("fp8",)
    scale_leaves = (*_WEIGHT_SCALES, *_INPUT_SCALES)
    skip_keys = ("modules_to_not_convert", "ignored_layers")
    plain_severity = "warning"  # transformers multiplies by a 16-bit weight as it is. vLLM expects codes.
    quantises_experts = True
    needs_nested_tower_names = False

    def has_codes(self, layer: Layer) -> bool:
        return has_fp8_weight(layer) and "weight" in layer.tensors

    def required_leaves(self, layer: Layer) -> list[str]:
        is_static = self.settings.get("activation_scheme") == "static" and len(layer.shape("weight")) == 2
        return [_first_stored(layer, _WEIGHT_SCALES), *([_first_stored(layer, _INPUT_SCALES)] if is_static else [])]

    def misfit(self, layer: Layer) -> str | None:
        shape, leaf = layer.shape("weight"), _first_stored(layer, _WEIGHT_SCALES)
        if len(shape) != 2 or "embed" in layer.name:  # Fused experts and embeddings have layouts of their own.
            return None
        if (block := self.settings.get("weight_block_size")) is not None:
            grid = block_grid(shape, block)
            return wrong_shape(layer, {leaf: grid}) if grid else "weight_block_size is not a pair of sizes"
        # Without the setting, vLLM expects a scale for the tensor or for each row, and transformers its default blocks.
        grids = [(1,), shape[:1], *([] if "weight_block_size" in self.settings else [block_grid(shape, [128, 128])])]
        faults = [wrong_shape(layer, {leaf: grid}) for grid in grids if grid]
        return faults[0] if all(faults) else None

    def measure(self, layer: Layer) -> Settings:
        shape, grid = layer.shape("weight"), layer.shape(_first_stored(layer, _WEIGHT_SCALES))
        if len(shape) == len(grid) == 2:
            return {"weight_block_size": list(map(group_size_of, shape, grid))}
        return {"weight_block_size": None} if grid in ((), (1,)) else {}

    def restore(self, layer: Layer) -> Settings | None:
        if "weight_scale_inv" not in layer.tensors:  # Three methods store FP8 with a weight_scale.
            return None
        scheme = "dynamic" if layer.tensors.keys().isdisjoint(_INPUT_SCALES) else "static"
        return {"quant_method": "fp8", "activation_scheme": scheme} | self.measure(layer)

    def other_loader_lists(self, name: str) -> bool:
        return substring_rule(self.skip_list)(name)
