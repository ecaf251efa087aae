"""The window: one file for each panel, and the bridge to the engine."""
