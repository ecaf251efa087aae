"""Measures memory: live readings of RAM and GPUs, exact peaks from torch's allocators, and free memory."""
