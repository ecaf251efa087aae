"""The Model panel, which checks, loads and consolidates a model."""
