"""Installs the kernels in a model's modules, and removes them again."""
