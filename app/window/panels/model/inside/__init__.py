"""The views of what a model has besides its weights: its config, its special tokens and its chat template."""
