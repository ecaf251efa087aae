"""The Adapter panel."""
