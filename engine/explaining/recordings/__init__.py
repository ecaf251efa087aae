"""Reads the recordings that `weighbridge record` writes, and says what happened to the run."""
