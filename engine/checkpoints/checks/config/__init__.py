"""The checks of a model's config.json, which `against_config` runs. Each yields findings, and the fixes for them."""
