"""Memory-saving kernels for training. They need torch alone."""

from .loss import cross_entropy, linear_cross_entropy
from .mlp import tile_mlp
from .models import patch, unpatch

__all__ = ["cross_entropy", "linear_cross_entropy", "patch", "tile_mlp", "unpatch"]
