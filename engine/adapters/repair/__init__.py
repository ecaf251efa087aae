"""Fixes an adapter's faults in a copy: `plan` applies the `fixes` and `rewrites` in memory, and `output` writes it."""
