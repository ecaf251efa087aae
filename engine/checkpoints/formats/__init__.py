"""Reads the header of one file. Each file format has one module."""
