"""The Fit panel, which predicts and measures the memory of a training step."""
