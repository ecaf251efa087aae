"""What is particular to adapters."""
