"""Makes fake CPU tensors allocate what CUDA's would."""
