"""Loads a checkpoint's weights onto a device. It is apart from `checkpoints`, which works without torch."""
