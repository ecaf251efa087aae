"""Memory-saving kernels for training. They need torch alone."""

from .mlp import tile_mlp

__all__ = ["tile_mlp"]
