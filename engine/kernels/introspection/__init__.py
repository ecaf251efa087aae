"""Reads the structure of torch modules, to find out what they compute and whether they can be tiled."""
