"""Finds zeros where no healthy model has them, as a download leaves in a file that it allocated and never filled."""
