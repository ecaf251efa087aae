"""The panels, each in a folder with its form, charts and dialogs."""
