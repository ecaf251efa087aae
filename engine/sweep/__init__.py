"""Measures a kernel's memory and speed at a range of chunk sizes, and recommends one."""
