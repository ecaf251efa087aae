"""Opens a checkpoint: finds the files that belong together, and joins their tensors."""
