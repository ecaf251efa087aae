"""Reads, checks, repairs and merges LoRA adapters, with numpy and without torch.

Each layer imports only from those listed after it:

    repair     fixes an adapter's faults, in a copy
    merge      adds an adapter's updates to its base model's weights
    checks     finds an adapter's faults
    base       opens the base model, and relates the updates to its weights
    formats    reads each adapter format into an `Adapter`
    spectrum   the singular values of one module's update
    adapter    the format-independent `Adapter` and its `LoraModule`s
    arrays, keys, settings, tokenizers
"""
