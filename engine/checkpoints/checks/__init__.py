"""Checks an open checkpoint: its values, its checksums, and its names and shapes against its config."""
