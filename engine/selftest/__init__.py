"""The self-test: checks the kernels, the memory readings and the predictions on one device."""
