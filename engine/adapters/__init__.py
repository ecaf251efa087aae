"""LoRA adapters: reading them, judging them, repairing them and merging them, with numpy alone."""
