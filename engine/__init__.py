"""Everything that touches files and tensors. Only `engine.kernels` is a public API."""
