"""Opens an adapter's base model, and relates the adapter's updates to its weights."""
