"""The kernels' arithmetic: the forward and backward passes, a chunk of tokens at a time."""
