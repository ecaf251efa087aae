"""Writes outputs safely: each is written to a hidden folder, verified, and only then moved into place."""
