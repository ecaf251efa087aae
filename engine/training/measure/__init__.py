"""Takes real training steps, and measures their memory."""
