"""How a Hugging Face model is quantised: what its config declares, and what its tensors show."""

import re
from typing import Any

from weighbridge.engine.checkpoints.checkpoint import Checkpoint

_BNB_STATE = re.compile(r"\.weight\.(absmax|quant_map|nested_\w+|quant_state\..*)$")


def declares_quantisation(config: dict[str, Any]) -> bool:
    return bool(config.get("quantization_config") or config.get("quantization"))


def is_quantised(checkpoint: Checkpoint) -> bool:
    return declares_quantisation(checkpoint.config)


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
        elif leaf in ("qweight", "weight_packed", "W_q", "q_weight", "codes", "trellis"):
            packed.add(comparable.setdefault(f"{module}.weight", tensor.shape))
        elif leaf == "weight" or f"{module}.weight" not in shapes or leaf == "bias":
            comparable[tensor.name] = tensor.shape
            packed |= {tensor.shape} if "int" in tensor.dtype.name else set()
    return {
        name: shape for name, shape in comparable.items() if not name.endswith((".qzeros", ".scales", ".g_idx"))
    }, packed
