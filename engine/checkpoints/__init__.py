"""Reads checkpoints lazily: opening one reads only its headers, and values are streamed on demand.

The modules in this folder are the shared types and helpers. `formats` builds on them to read one file, `layouts` joins
files into a checkpoint, and `checks` and `convert` work on an open checkpoint.
"""
