"""A training step: predicted on fake tensors, and run on real ones."""
