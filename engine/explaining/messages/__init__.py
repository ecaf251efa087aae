"""Finds out-of-memory messages in a log, and says what caused them."""
