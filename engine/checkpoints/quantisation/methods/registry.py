"""The list of quantisation methods, and the choice among them for a config or a stored layer."""

from weighbridge.engine.checkpoints.quantisation.declarations import Declaration
from weighbridge.engine.checkpoints.quantisation.layers import Layer

from .awq import Awq
from .bitsandbytes import Bitsandbytes
from .compressed_tensors import CompressedTensors
from .fp8 import Fp8
from .gptq import Gptq
from .method import Method
from .modelopt import ModelOpt

METHODS: tuple[type[Method], ...] = (Bitsandbytes, Gptq, Awq, Fp8, CompressedTensors, ModelOpt)


def declared_method(declaration: Declaration) -> Method | None:
    """Return the method that a config names, with its settings, if it is one of `METHODS`."""
    return next((method(declaration.settings) for method in METHODS if declaration.method_name in method.names), None)


def stored_method(layer: Layer) -> Method | None:
    """Return the method that a layer's tensors show, without settings. One that lacks no tensor is preferred."""
    candidates = [method for method in (each({}) for each in METHODS) if method.stores(layer)]
    return min(candidates, key=lambda method: bool(method.missing_leaves(layer)), default=None)
