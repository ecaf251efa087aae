"""Computes a model's loss on a text, without and with an adapter or each checkpoint of a training run."""
