"""Reads the header of one file. A format is a module that declares a `Format`, and an entry in `registry.FORMATS`."""
