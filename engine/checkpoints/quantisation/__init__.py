"""How a Hugging Face model is quantised: what its config declares, and what its tensors show."""

import copy
import re
from typing import Any

from weighbridge.engine.checkpoints.checkpoint import Checkpoint

from .declarations import declarations_in_config, find_declarations
from .layers import PACKED_LEAVES, group_by_layer

_BNB_STATE = re.compile(r"\.weight\.(absmax|quant_map|nested_\w+|quant_state\..*)$")


def declares_quantisation(config: dict[str, Any]) -> bool:
    """Return whether a model's config, or its text model's, has quantisation settings."""
    return bool(declarations_in_config(config))


def without_quantisation(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a model's config without its quantisation settings, wherever they are."""
    config = copy.deepcopy(config)
    for declaration in declarations_in_config(config):
        section = config["text_config"] if declaration.path.startswith("text_config.") else config
        del section[declaration.path.removeprefix("text_config.").partition(".")[0]]
    return config


def has_quantised_weights(checkpoint: Checkpoint) -> bool:
    """Return whether some weight is stored as codes or with scales, whatever the config says."""
    return any(layer.codes or layer.has_scales for layer in group_by_layer(checkpoint.tensors))


def is_quantised(checkpoint: Checkpoint) -> bool:
    """Return whether the config or a sidecar file declares a quantisation, or the weights show one."""
    return bool(find_declarations(checkpoint, [])) or has_quantised_weights(checkpoint)


def unquantised_shapes(checkpoint: Checkpoint) -> tuple[dict[str, tuple[int, ...]], set[tuple[int, ...]]]:
    """Return each tensor's shape, keyed by the name that the tensor would have in an unquantised model.

    Also return the set of shapes that belong to packed quantised tensors. A packed shape differs from the layer's real
    shape, so it is no evidence of a mismatch.
    """
    shapes = {tensor.name: tensor.shape for tensor in checkpoint.tensors}
    if not is_quantised(checkpoint):
        return shapes, set()
    comparable: dict[str, tuple[int, ...]] = {}
    packed = set()
    for tensor in checkpoint.tensors:
        module, _, leaf = tensor.name.rpartition(".")
        if _BNB_STATE.search(tensor.name):
            packed.add(shapes.get(_BNB_STATE.sub(".weight", tensor.name), ()))
        elif leaf.endswith("_blocks"):
            packed.add(comparable.setdefault(tensor.name.removesuffix("_blocks"), tensor.shape))
        elif leaf in PACKED_LEAVES:
            packed.add(comparable.setdefault(f"{module}.weight", tensor.shape))
        elif leaf == "weight" or f"{module}.weight" not in shapes or leaf == "bias":
            comparable[tensor.name] = tensor.shape
            packed |= {tensor.shape} if "int" in tensor.dtype.name else set()
    return {
        name: shape for name, shape in comparable.items() if not name.endswith((".qzeros", ".scales", ".g_idx"))
    }, packed
