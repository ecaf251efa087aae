"""Reads training datasets, counts their tokens as a trainer would, and finds the batch that needs the most memory."""
