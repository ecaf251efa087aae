"""Input fields, and forms that are built from the declared options of a request."""
