"""Explains a recording, a CUDA memory snapshot or a log. Reading them needs no torch."""
