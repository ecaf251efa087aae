"""The commands, in a module for each topic."""
