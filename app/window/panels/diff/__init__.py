"""The Diff panel, which compares two checkpoints tensor by tensor."""
