"""Expands traces into every allocation of a whole run, and replays those on one device. It needs no torch."""
