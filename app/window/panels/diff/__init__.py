"""The Diff panel."""
