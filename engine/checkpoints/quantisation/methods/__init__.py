"""The quantisation methods whose stored layers can be compared with their settings, one to a file."""
