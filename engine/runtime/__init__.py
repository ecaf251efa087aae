"""What jobs need in order to run: progress and cancellation, helper processes, and package requirements."""
