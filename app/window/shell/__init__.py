"""The parts of the window around the panels: menus, status bar, memory strip and dialogs."""
