"""NVIDIA's Model Optimizer: FP8 weights, or NVFP4 ones packed two to a byte with an FP8 scale for each group."""

from collections.abc import Sequence

from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer
from weighbridge.engine.checkpoints.quantisation.patterns import Matcher, modelopt_rule

from .fp8 import has_fp8_weight
from .method import Method, group_count, group_size_of, is_size, wrong_shape

_PER_TENSOR = ("FP8", "W8A16_FP8")
_PER_ROW = "FP8_PER_CHANNEL_PER_TOKEN"
_NVFP4 = ("NVFP4", "W4A16_NVFP4", "NVFP4_AWQ")
_MIXED = "MIXED_PRECISION"


class ModelOpt(Method):
    title = "ModelOpt"
    names = ("modelopt", "modelopt_fp4", "modelopt_fp8", "modelopt_mixed")
    scale_leaves = ("weight_scale", "weight_scale_2", "input_scale")
    skip_keys = ("exclude_modules", "ignore", "modules_to_not_convert")
    quantises_experts = True
    needs_nested_tower_names = False

    @property
    def _algorithm(self) -> str:
        return str(self.settings.get("quant_algo")).upper()

    @property
    def is_understood(self) -> bool:
        return self._algorithm in (*_PER_TENSOR, _PER_ROW, *_NVFP4, _MIXED)

    @property
    def is_applied_by_transformers(self) -> bool:
        return False

    def has_codes(self, layer: Layer) -> bool:
        is_nvfp4 = layer.dtype("weight") == "uint8" and layer.shape("weight")[1:] != (1,)
        return bool(layer.codes) and "weight" in layer.tensors and (is_nvfp4 or has_fp8_weight(layer))

    def required_leaves(self, layer: Layer) -> list[str]:
        if self._algorithm == _MIXED:  # Each layer has its own algorithm, of which some name their scales differently.
            return ["weight_scale"]
        return ["weight_scale"] if has_fp8_weight(layer) else ["weight_scale", "weight_scale_2"]

    def misfit(self, layer: Layer) -> str | None:
        if len(shape := layer.shape("weight")) != 2 or self._algorithm == _MIXED:
            return None
        if has_fp8_weight(layer) == (self._algorithm in _NVFP4):
            return f"{layer.name} is stored in {'FP8' if has_fp8_weight(layer) else 'NVFP4'}"
        if has_fp8_weight(layer):
            return wrong_shape(layer, {"weight_scale": shape[:1] if self._algorithm == _PER_ROW else ()})
        if not is_size(group_size := self.settings.get("group_size") or 16):
            return "group_size is not a positive whole number"
        grid = (shape[0], group_count(2 * shape[1], group_size))
        return wrong_shape(layer, {"weight_scale": grid, "weight_scale_2": ()})

    def measure(self, layer: Layer) -> Settings:
        shape, grid = layer.shape("weight"), layer.shape("weight_scale")
        if has_fp8_weight(layer):
            return {"quant_algo": "FP8" if grid in ((), (1,)) else _PER_ROW}
        if not len(shape) == len(grid) == 2:
            return {}
        algorithm = self._algorithm if self._algorithm in _NVFP4 else "NVFP4"
        return {"quant_algo": algorithm, "group_size": group_size_of(2 * shape[1], grid[1])}

    def matcher(self, entries: Sequence[str]) -> Matcher:
        return modelopt_rule(entries)

    def targets(self, layer: Layer) -> bool:
        is_never_converted = "vision_tower" in layer.name or "vision_model" in layer.name
        return bool(layer.codes) or not (is_never_converted or self._algorithm == _MIXED)

    def skips(self, layer: Layer) -> bool:
        """Return whether the skip list has the layer. vLLM matches patterns with all of a block's experts at once."""
        return self.lists(layer.experts_module or layer.name) or layer.name in self.skip_list
