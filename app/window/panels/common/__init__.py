"""The base classes of the panels, and the views and dialogs that several panels share."""
