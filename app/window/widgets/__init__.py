"""General-purpose widgets, layouts and file dialogs."""
