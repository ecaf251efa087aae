"""Finds an adapter's faults, and says which serving runtimes can load it. The individual checks are in `rules`."""
