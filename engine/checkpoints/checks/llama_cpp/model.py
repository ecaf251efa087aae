"""A GGUF model as llama.cpp reads it: its architecture, its tensors by block, and the sizes in its metadata."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.formats.gguf_file import Array, Metadata

from .architectures import ARCHITECTURES, Architecture

CONVERT_AGAIN = "Get the model again from its publisher, or convert it again with a current llama.cpp."
_IN_A_BLOCK = re.compile(r"(?P<stack>(?:enc\.|dec\.)?blk)\.(?P<number>0|[1-9][0-9]{0,5})\.(?P<name>.+)")
_WITHOUT_SUFFIX = ("ssm_a", "ssm_d")


class Block(NamedTuple):
    """A block of the `stack`, which is `blk`, `enc.blk` or `dec.blk`. `OUTSIDE` stands for the rest of the model."""

    stack: str
    number: int

    def __str__(self) -> str:
        return f"{self.stack}.{self.number}"

    def tensor_name(self, short_name: str) -> str:
        """Return the full name of one of the block's tensors."""
        suffix = "" if short_name.endswith(".bias") or short_name in _WITHOUT_SUFFIX else ".weight"
        return f"{self}.{short_name}{suffix}" if self.stack else f"{short_name}{suffix}"


OUTSIDE = Block("", 0)


@dataclass(frozen=True)
class GgufModel:
    checkpoint: Checkpoint
    metadata: Metadata

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "GgufModel | None":
        """Return None unless the checkpoint is a GGUF model whose shards could all be read and belong together."""
        is_intact = checkpoint.tensors and not any(each.severity == "error" for each in checkpoint.findings)
        metadata = checkpoint.metadata
        is_usable = checkpoint.kind == "model" and is_intact
        return cls(checkpoint, metadata) if is_usable and isinstance(metadata, Metadata) else None

    @property
    def file(self) -> str:
        return self.checkpoint.shards[0].name

    @property
    def architecture_name(self) -> str | None:
        return name if isinstance(name := self.metadata.get("general.architecture"), str) else None

    @cached_property
    def architecture(self) -> Architecture | None:
        """Return what llama.cpp needs, or None if that is unknown or the file was made for another program."""
        is_for_llama_cpp = self.key("block_count") in self.metadata or "token_embd" in self.blocks[OUTSIDE]
        return ARCHITECTURES.get(self.architecture_name or "") if is_for_llama_cpp and not self.has_towers else None

    @cached_property
    def has_towers(self) -> bool:
        """Return whether a vision or audio encoder is in the file, which llama.cpp expects in a file of its own."""
        return any(name.startswith(("v.", "a.", "mm.")) for name in self.blocks[OUTSIDE])

    @cached_property
    def blocks(self) -> dict[Block, dict[str, JoinedTensor]]:
        """Map each block to its tensors, by their short names, such as `attn_q` and `attn_q.bias`."""
        blocks: dict[Block, dict[str, JoinedTensor]] = defaultdict(dict, {OUTSIDE: {}})
        for tensor in self.checkpoint.tensors:
            match = _IN_A_BLOCK.fullmatch(tensor.name)
            block, name = (
                (Block(match["stack"], int(match["number"])), match["name"]) if match else (OUTSIDE, tensor.name)
            )
            blocks[block][name.removesuffix(".weight")] = tensor
        return dict(blocks)

    @property
    def embedding(self) -> JoinedTensor | None:
        """Return the matrix with a row for each token. Some models store it only as their output layer."""
        tensor = self.blocks[OUTSIDE].get("token_embd") or self.blocks[OUTSIDE].get("output")
        return tensor if tensor and len(tensor.shape) == 2 else None

    def key(self, short_key: str) -> str:
        return f"{self.architecture_name}.{short_key}"

    def stated(self, short_key: str, block: int = 0) -> int | None:
        """Return a whole number from the metadata, which may have one for each block. None means that it has none."""
        value = self.metadata.get(self.key(short_key))
        if isinstance(value, Array):
            value = value.items()[block] if block < value.count <= limits.MAX_LAYERS and value.data else None
        return value if isinstance(value, int) and value >= 0 else None

    def block_count(self, stack: str = "blk") -> int:
        """Return the number of blocks that the metadata states, or failing that, the number that the names imply."""
        stated = (stack == "dec.blk" and self.stated("decoder_block_count")) or self.stated("block_count")
        if stated and stated <= limits.MAX_LAYERS:
            return stated
        return min(
            max((block.number + 1 for block in self.blocks if block.stack == stack), default=0), limits.MAX_LAYERS
        )

    def is_mtp(self, block: Block) -> bool:
        """Return whether the block is one of the last few, which serve only multi-token prediction."""
        count = self.block_count()
        return block.stack == "blk" and count - (self.stated("nextn_predict_layers") or 0) <= block.number < count
