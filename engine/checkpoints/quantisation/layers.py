"""Groups a model's tensors by layer, so that each weight is seen with its scales and zero points."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from weighbridge.engine.checkpoints.checkpoint import JoinedTensor
from weighbridge.engine.checkpoints.dtypes import DType

Shape = tuple[int, ...]

PACKED_LEAVES = ("qweight", "weight_packed", "W_q", "q_weight", "codes", "trellis", "weight_blocks")
"""The names under which GPTQ and AWQ, compressed-tensors, HQQ, EXL2, AQLM, EXL3 and MXFP4 store a weight's codes."""
SCALE_LEAVES = frozenset({"weight_scale", "weight_scale_inv", "weight_scale_2", "SCB", "weight.absmax"})
"""The names of scales that no unquantised model has."""

_FUSED_EXPERTS = re.compile(r"(.*experts\.\w*?proj)(?:_(?:weight_)?(\w+))?")
_ROUTED_EXPERT = re.compile(r"(?<=\.experts)\..*")
_BLOCK_NUMBER = re.compile(r"\.([0-9]{1,6})\.")
_WRAPPERS = re.compile(r"^(?:model\.|language_model\.)*")
_RENAMED_ON_LOADING = (
    (re.compile(r"\.block_sparse_moe\."), ".mlp."),
    (re.compile(r"\.vision_model\."), "."),
    (re.compile(r"\.[qkv]_proj$"), ".qkv_proj"),
    (re.compile(r"\.(gate|up)_proj$"), ".gate_up_proj"),
)


def is_fp8(dtype: DType) -> bool:
    return dtype.name.startswith(("float8_e4m3", "float8_e5m2"))


def is_code_type(dtype: DType) -> bool:
    """Return whether quantised weights are stored in this dtype: an integer of up to 32 bits, or a float of up to 8."""
    return dtype.bits <= 32 if "int" in dtype.name else dtype.name.startswith("float") and dtype.bits <= 8


@dataclass(frozen=True)
class Layer:
    """One module's tensors, keyed by their leaf: the rest of the name, such as `weight` or `weight.absmax`."""

    name: str
    tensors: dict[str, JoinedTensor] = field(default_factory=dict)

    def shape(self, leaf: str) -> Shape:
        """Return a tensor's shape, which is empty if the layer has no such tensor."""
        return self.tensors[leaf].shape if leaf in self.tensors else ()

    def dtype(self, leaf: str) -> str:
        """Return the name of a tensor's dtype, which is empty if the layer has no such tensor."""
        return self.tensors[leaf].dtype.name if leaf in self.tensors else ""

    @property
    def codes(self) -> JoinedTensor | None:
        """Return the tensor that holds the quantised weight, if the layer is quantised."""
        for leaf in ("weight", *PACKED_LEAVES):
            if (tensor := self.tensors.get(leaf)) and len(tensor.shape) > 1 and is_code_type(tensor.dtype):
                return tensor
        # For FSDP, bitsandbytes labels its packed bytes as floats.
        return self.tensors.get("weight") if any(leaf.startswith("weight.quant_") for leaf in self.tensors) else None

    @property
    def has_scales(self) -> bool:
        return not SCALE_LEAVES.isdisjoint(self.tensors)

    @property
    def is_plain_matrix(self) -> bool:
        return len(self.shape("weight")) == 2 and not self.codes

    @property
    def is_head(self) -> bool:
        return _WRAPPERS.sub("", self.name) == "lm_head"

    @property
    def experts_module(self) -> str | None:
        """Return the name of the module that holds all the block's experts, if this layer is part of one of them."""
        name, count = _ROUTED_EXPERT.subn("", self.name)
        return name if count else None

    @property
    def place(self) -> tuple[str, int, str] | None:
        """Return the stack of blocks, the block's number and the path within it: `model.layers`, 3, `mlp.up_proj`."""
        parts = _BLOCK_NUMBER.split(self.name, maxsplit=1)
        return (parts[0], int(parts[1]), parts[2]) if len(parts) == 3 else None

    @property
    def nested_name(self) -> str:
        """Return the layer's name in transformers 5, which nests the parts of a multimodal model differently."""
        if self.name.startswith(("vision_tower.", "visual.")):
            return f"model.{self.name}"
        return self.name.replace("language_model.model.", "model.language_model.").replace("language_model.lm_", "lm_")

    @property
    def aliases(self) -> set[str]:
        """Return the names that loaders may know this layer by, since they nest, rename and fuse layers differently."""
        cores = {_WRAPPERS.sub("", self.name)}
        for pattern, replacement in _RENAMED_ON_LOADING:
            cores |= {pattern.sub(replacement, core) for core in cores}
        wrappers = ("model.", "language_model.", "model.language_model.", "language_model.model.")
        unwrapped = {core for core in cores if not core.startswith("layers.")}
        return {self.name, *unwrapped, *(wrapper + core for wrapper in wrappers for core in cores)}


def group_by_layer(tensors: Iterable[JoinedTensor]) -> list[Layer]:
    """Group tensors by module. A tensor of fused experts, with its scales, counts as a layer of its own."""
    layers: dict[str, Layer] = {}
    for tensor in tensors:
        name, leaf = _split(tensor.name)
        if name not in layers:
            layers[name] = Layer(name)
        layers[name].tensors[leaf] = tensor
    return list(layers.values())


def _split(name: str) -> tuple[str, str]:
    if ".weight." in name:
        module, _, state = name.partition(".weight.")
        return module, f"weight.{state}"
    if "experts." in name and (fused := _FUSED_EXPERTS.fullmatch(name)):
        return fused[1], f"weight_{fused[2]}" if fused[2] else "weight"
    module, _, leaf = name.rpartition(".")
    return module, leaf
