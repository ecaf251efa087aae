"""Figures from tensors' values, computed a block at a time."""
