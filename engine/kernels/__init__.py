"""Memory-saving kernels for training. They need torch alone."""

from .ops.loss import cross_entropy, linear_cross_entropy
from .patching.mlp import tile_mlp
from .patching.models import patch, unpatch

__all__ = ["cross_entropy", "linear_cross_entropy", "patch", "tile_mlp", "unpatch"]
