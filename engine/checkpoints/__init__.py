"""Lazy checkpoints: opening reads headers, and values are streamed on demand."""
