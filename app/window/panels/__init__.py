"""The panels. Each has its own folder and one entry in `registry.PANELS`, and none imports another."""
