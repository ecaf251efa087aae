"""The lists of layouts. Folder layouts are tried before file layouts, and the first that matches is used."""

from collections.abc import Collection

from . import diffusers, ggml, gguf, huggingface, meta, ollama
from .distributed import dcp, megatron, rank_files, zero
from .grouping import FileGroup, group_files

FOLDER_LAYOUTS = [
    ollama.STORE_LAYOUT,  # Before ZeRO's, which also has a file named `latest`.
    diffusers.LAYOUT,
    dcp.LAYOUT,
    zero.LAYOUT,
    rank_files.FOLDER_LAYOUT,
    megatron.LAYOUT,
]
# The Hugging Face layout comes last, because it accepts any files of whole tensors.
FILE_LAYOUTS = [
    ollama.MANIFEST_LAYOUT,
    gguf.LAYOUT,
    ggml.LAYOUT,
    meta.LAYOUT,
    rank_files.FILE_LAYOUT,
    huggingface.LAYOUT,
]


def find_groups(names: Collection[str]) -> list[FileGroup]:
    """Sort a folder's file names into checkpoints of any layout, starting with the one that a loader would pick."""
    return group_files(names, [layout.naming_rule for layout in FILE_LAYOUTS if layout.naming_rule])
