"""Describes the machine that the engine runs on: its Python, packages, GPUs and folders."""
