"""Computes a model's loss on a text, with and without its adapter."""
