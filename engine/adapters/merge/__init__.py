"""Merges an adapter into its base model: `preflight` checks, `merged_model` computes and `output` writes."""
