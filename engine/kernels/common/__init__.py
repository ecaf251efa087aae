"""What all the kernels share: chunk sizes, dtypes, activations, random state and logging."""
