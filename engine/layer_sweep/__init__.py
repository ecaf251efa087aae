"""Sweeps whole decoder layers. It is apart from `sweep` because it needs transformers, PEFT and the planner."""
