"""The chart widgets that the panels build on, and their export."""
