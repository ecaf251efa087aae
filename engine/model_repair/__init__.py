"""Repairs a whole model: renames its tensors, merges an adapter that was left in it, and corrects its JSON files."""
