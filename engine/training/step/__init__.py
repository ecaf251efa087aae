"""Builds a model and takes a training step. Predicted and measured steps share all of this."""
