"""Finds the defects of an adapter, and says which runtimes can serve it."""
