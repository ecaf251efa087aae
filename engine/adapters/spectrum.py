"""The singular values and the effective rank of one module's update."""

import numpy as np

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.results.adapters import Spectrum

from .adapter import Adapter, LoraModule
from .arrays import Floats


def spectrum_of(adapter: Adapter, name: str) -> Spectrum:
    """Return the spectrum of the module that has this path, or a tensor of this name.

    For a module with several experts, it is the spectrum of the expert whose update is largest.
    """
    module = _find_module(adapter, name)
    a, b = (factor.astype(np.float64) for factor in module.read_factors())
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        message = f"{module.path} holds NaN or Inf, so it has no singular values."
        raise BadRequest(message, remedy="Go back to an earlier checkpoint.")
    by_expert = _singular_values(a, b) * (1 if module.scale is None else abs(module.scale))
    expert = int(np.square(by_expert).sum(axis=1).argmax())
    values = by_expert[expert]
    return Spectrum(
        module.path, tuple(values.tolist()), _effective_rank(values), expert if module.experts > 1 else None
    )


def _find_module(adapter: Adapter, name: str) -> LoraModule:
    for module in adapter.valid_modules:
        if name == module.path or any(array.name == name for array in module.arrays):
            return module
    message = f"The adapter has no module called {name} with a valid pair of LoRA factors."
    raise BadRequest(message, remedy="Choose a module that `weighbridge check --json` lists.")


def _singular_values(a: Floats, b: Floats) -> Floats:
    """Return the singular values of each expert's BA, from the r × r triangles of two thin QR decompositions."""
    left, right = (np.asarray(np.linalg.qr(factor, mode="r")) for factor in (b, a.swapaxes(1, 2)))
    return np.linalg.svd(left @ right.swapaxes(1, 2), compute_uv=False)


def _effective_rank(values: Floats) -> float:
    """Return the exponential of the singular values' entropy, which is k if k are equal and the rest are zero."""
    shares = values[values > 0] / (values.sum() or 1)
    return float(np.exp(-(shares * np.log(shares)).sum())) if shares.size else 0.0
