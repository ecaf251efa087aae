"""The state of the panels, without Qt, so that the command line and the tests can use it too."""
