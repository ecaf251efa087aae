"""Traces passes and optimizer updates on fake tensors, which have shapes but no data."""
