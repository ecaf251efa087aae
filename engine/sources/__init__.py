"""Turns a path or a Hub address into local files."""
