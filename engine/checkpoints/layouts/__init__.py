"""Opens a checkpoint: finds the files that belong together, and joins their tensors.

A layout is a module that declares a `FolderLayout` or a `FileLayout`, and an entry in `registry`.
"""
