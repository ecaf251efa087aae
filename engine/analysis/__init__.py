"""Lists, measures and compares a checkpoint's tensors. Values are read one block at a time."""
