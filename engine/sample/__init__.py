"""Generates the sample: a small Llama with random weights, a healthy LoRA adapter for it, and a diverged one."""
