"""Predicts a training step's memory by tracing it on fake tensors."""
