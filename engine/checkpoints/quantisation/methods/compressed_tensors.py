"""compressed-tensors: groups of target layers, each with a scheme for its weights and one for its activations."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer, Shape
from weighbridge.engine.checkpoints.quantisation.patterns import Matcher, compressed_tensors_rule
from weighbridge.engine.checkpoints.quantisation.sampling import first_bytes
from weighbridge.engine.util.integers import ceil_div

from .fp8 import block_grid, has_fp8_weight
from .method import Method, group_count, group_size_of, is_size, list_of_text, wrong_shape

_PACKED_FORMATS = ("pack-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized")
_UNPACKED_FORMATS = ("int-quantized", "float-quantized", "naive-quantized", "mxfp8-quantized")
_KNOWN_FORMATS = (*_PACKED_FORMATS, *_UNPACKED_FORMATS, "dense", "mixed-precision", "None")


class _Group(NamedTuple):
    """One of the `config_groups` that quantise weights."""

    key: str
    weights: Settings
    inputs: Settings
    format: str
    names_layer: Matcher
    has_class_target: bool
    """Whether it targets a class of modules, such as `Linear`."""


class CompressedTensors(Method):
    title = "compressed-tensors"
    names = ("compressed-tensors", "compressed_tensors", "sparseml")
    scale_leaves = ("weight_scale", "weight_global_scale", "input_scale", "input_global_scale")
    skip_keys = ("ignore",)
    tower_severity = "error"
    quantises_head = True
    quantises_experts = True

    @property
    def is_understood(self) -> bool:
        sparsity = self.settings.get("sparsity_config")
        is_sparse = isinstance(sparsity, dict) and sparsity.get("format", "dense") != "dense"
        return bool(self._groups) and not is_sparse and all(group.format in _KNOWN_FORMATS for group in self._groups)

    def has_codes(self, layer: Layer) -> bool:
        if layer.codes:
            return "weight_packed" in layer.tensors or layer.dtype("weight") == "int8" or has_fp8_weight(layer)
        # A model that was calibrated but not compressed has its scales beside plain weights.
        is_compressed = self.settings.get("quantization_status") == "compressed" and self._format != "dense"
        return bool(self.settings) and not is_compressed and layer.is_plain_matrix and "weight_scale" in layer.tensors

    def required_leaves(self, layer: Layer) -> list[str]:
        if not (group := self._group_of(layer)):
            return ["weight_scale"]
        has_static_inputs = bool(group.inputs) and len(layer.shape(_codes_leaf(layer))) == 2
        needed = {
            "weight_scale": True,
            "weight_zero_point": not group.weights.get("symmetric", True),
            "weight_global_scale": group.weights.get("strategy") == "tensor_group",
            "weight_shape": layer.dtype("weight_packed") == "int32",
            "input_scale": has_static_inputs and not group.inputs.get("dynamic"),
            "input_global_scale": has_static_inputs and group.inputs.get("dynamic") == "local",
        }
        return [leaf for leaf, is_needed in needed.items() if is_needed]

    def misfit(self, layer: Layer) -> str | None:
        return _misfit(layer, group) if (group := self._group_of(layer)) else None

    def measure(self, layer: Layer) -> Settings:
        group, shape, grid = self._group_of(layer), layer.shape(_codes_leaf(layer)), layer.shape("weight_scale")
        if not group or len(shape) != 2 or len(grid) != 2:
            return {}
        columns, shown = _input_count(layer, 4), {}
        if layer.dtype("weight_packed") == "int32" and 0 < (bits := 32 * shape[1] // max(columns, 1)) <= 8:
            shown = {"num_bits": bits}
        layout: Settings = {"strategy": "channel", "group_size": None, "block_structure": None}
        if grid[0] != shape[0]:
            layout |= {"strategy": "block", "block_structure": list(map(group_size_of, (shape[0], columns), grid))}
        elif grid[1] > 1:
            strategy = "tensor_group" if "weight_global_scale" in layer.tensors else "group"
            layout |= {"strategy": strategy, "group_size": group_size_of(columns, grid[1])}
        groups = self.settings["config_groups"]
        changes = {key: value for key, value in (shown | layout).items() if group.weights.get(key) != value}
        return {"config_groups": groups | {group.key: groups[group.key] | {"weights": group.weights | changes}}}

    def allows_negative_scales(self, layer: Layer) -> bool:
        return layer.dtype("weight_packed") != "uint8" and not has_fp8_weight(layer)  # AutoRound's integers have them.

    def matcher(self, entries: Sequence[str]) -> Matcher:
        return compressed_tensors_rule(entries)

    def targets(self, layer: Layer) -> bool:
        if layer.codes:  # A class's name cannot be told from the files, and loaders name fused experts as they like.
            return bool(layer.experts_module or self._group_of(layer))
        has_ignored_class = any(map(_is_class_name, self.skip_list))
        return not has_ignored_class and any(
            group.names_layer(name) for group in self._groups for name in (layer.name, "Linear")
        )

    @property
    def _format(self) -> str:
        return str(self.settings.get("format"))

    @cached_property
    def _groups(self) -> list[_Group]:
        groups, found = self.settings.get("config_groups"), []
        for key, group in groups.items() if isinstance(groups, dict) else ():
            if isinstance(group, dict) and isinstance(weights := group.get("weights"), dict):
                targets, inputs = list_of_text(group.get("targets")), group.get("input_activations")
                inputs, layout = inputs if isinstance(inputs, dict) else {}, str(group.get("format") or self._format)
                has_class = any(map(_is_class_name, targets))
                found.append(_Group(key, weights, inputs, layout, compressed_tensors_rule(targets), has_class))
        return found

    def _group_of(self, layer: Layer) -> _Group | None:
        """Return the group that a layer belongs to: one that names it, or else one that targets its class.

        If several groups name it, return the first whose scales have the stored shape.
        """
        if len(self._groups) == 1 and self._groups[0].has_class_target:
            return self._groups[0]
        aliases, kind = layer.aliases, "Embedding" if "embed" in layer.name else "Linear"
        candidates = (
            [group for group in self._groups if group.names_layer(layer.name)]
            or [group for group in self._groups if any(map(group.names_layer, aliases))]
            or [group for group in self._groups if group.names_layer(kind) and not layer.experts_module]
            or [group for group in self._groups if group.has_class_target]
        )
        if len(candidates) > 1:
            fitting = (group for group in candidates if not _misfit(layer, group))
            return next(fitting, candidates[0])
        return next(iter(candidates), None)


def _misfit(layer: Layer, group: _Group) -> str | None:
    if len(shape := layer.shape(_codes_leaf(layer))) != 2:
        return None
    if not is_size(bits := group.weights.get("num_bits", 8)):
        return "num_bits is not a positive whole number"
    is_packed = "weight_packed" in layer.tensors
    if layer.codes and group.format in (_UNPACKED_FORMATS if is_packed else _PACKED_FORMATS):
        return f"{layer.name} is not stored in the format {group.format}"
    is_float = has_fp8_weight(layer) or layer.dtype("weight_packed") == "uint8"
    if layer.codes and is_float != (str(group.weights.get("type")).lower() == "float"):
        return f"{layer.name} holds {'floating-point' if is_float else 'integer'} codes"
    rows, columns = shape[0], _input_count(layer, bits)
    if is_packed and shape[1] != ceil_div(columns * bits, layer.tensors["weight_packed"].dtype.bits):
        return f"{layer.name} is not packed in {bits} bits"
    grid = _scale_grid((rows, columns), group.weights)
    return wrong_shape(layer, {"weight_scale": grid}) if grid else f"the strategy of {group.key} is not valid"


def _is_class_name(target: str) -> bool:
    return target.isidentifier() and target[0].isupper()


def _codes_leaf(layer: Layer) -> str:
    return "weight_packed" if "weight_packed" in layer.tensors else "weight"


def _input_count(layer: Layer, bits: int) -> int:
    """Return the number of a layer's inputs, from `weight_shape` if it is packed and has one."""
    if "weight_packed" not in layer.tensors:
        return layer.shape("weight")[1]
    if layer.shape("weight_shape") == (2,) and layer.dtype("weight_shape") in ("int32", "int64"):
        return max(int(first_bytes(layer.tensors["weight_shape"]).view(layer.dtype("weight_shape"))[1]), 0)
    return layer.shape("weight_packed")[1] * layer.tensors["weight_packed"].dtype.bits // bits


def _scale_grid(shape: Shape, weights: Settings) -> Shape | None:
    """Return the shape of a matrix's scales under a scheme, or None if the scheme is not valid."""
    group_size = weights.get("group_size")
    match str(weights.get("strategy") or {"None": "tensor", "-1": "channel"}.get(str(group_size), "group")).lower():
        case "tensor":
            return (1,)
        case "channel":
            return (shape[0], 1)
        case "group" | "tensor_group" if group_size is not None and (is_size(group_size) or group_size == -1):
            return (shape[0], group_count(shape[1], group_size))
        case "block":
            return block_grid(shape, weights.get("block_structure"))
    return None
