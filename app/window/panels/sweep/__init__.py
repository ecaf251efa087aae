"""The Kernels panel, which sweeps chunk sizes."""
