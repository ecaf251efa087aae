"""What the front ends and the worker share: requests, events, results and findings. Standard library only."""
