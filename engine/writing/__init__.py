"""Output never touches the input: it is written beside the target, verified, and then renamed."""
