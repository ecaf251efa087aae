"""Fixes the defects of an adapter, in a copy."""
