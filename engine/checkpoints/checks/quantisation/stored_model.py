"""What a model's tensors show about its quantisation, whatever its config says."""

import re
from functools import cached_property

from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.quantisation.layers import Layer, group_by_layer, is_code_type

_NOT_A_WEIGHT = re.compile(r"(bias|mask|ids)$")
_PROJECTION = re.compile(
    r"(attn|attention|mlp|feed_forward|ffn|experts?(\.[0-9]+)?)\."
    r"((q|k|v|o|qkv|gate|up|gate_up|down)_proj|qkv|fc[12]|w[123]|query_key_value|dense_h_to_4h|dense_4h_to_h)$"
)
_EMBEDDING = re.compile(r"embed(?!_out)|\bw[tp]e$")
_DRAFT_MODEL = re.compile(r"mtp|nextn")
_EXPERT_NUMBER = re.compile(r"\.[0-9]+\.")


class StoredModel:
    """A checkpoint's layers, sorted into quantised and plain ones."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self._layers = group_by_layer(checkpoint.tensors)
        self.quantised = _in_order([layer for layer in self._layers if layer.codes])
        self.scaled = _in_order([layer for layer in self._layers if layer.has_scales and layer.is_plain_matrix])
        """The layers that have scales beside a weight of 16 bits or more."""

    @cached_property
    def is_complete(self) -> bool:
        """Return whether every shard was read. If not, an absent tensor has been reported with its shard."""
        checkpoint = self.checkpoint
        return (
            not any(each.fault for each in checkpoint.shards) and checkpoint.indexed_names <= checkpoint.by_name.keys()
        )

    @property
    def may_hold_codes(self) -> bool:
        """Return whether any tensor could be a quantised weight, even of a method that is not known here."""
        return bool(self.quantised) or any(
            len(tensor.shape) > 1 and is_code_type(tensor.dtype) and not _NOT_A_WEIGHT.search(tensor.name)
            for tensor in self.checkpoint.tensors
        )

    @property
    def is_multimodal(self) -> bool:
        """Return whether the model has towers, whose layers a loader may know by other names than the stored ones."""
        return not self.checkpoint.config.keys().isdisjoint(("text_config", "vision_config", "audio_config"))

    @cached_property
    def has_quantised_experts(self) -> bool:
        return any(layer.experts_module for layer in self.quantised)

    @cached_property
    def plain(self) -> list[Layer]:
        """Return the plain layers that might be linear ones, with the head even if it is tied and so not stored."""
        layers = [layer for layer in self._layers if layer.is_plain_matrix and not _EMBEDDING.search(layer.name)]
        return _in_order(layers) + ([Layer("lm_head")] if self._has_tied_head else [])

    @property
    def first_projections(self) -> list[Layer]:
        """Return one plain layer of each kind of standard projection, such as `q_proj`."""
        found: dict[str, Layer] = {}
        for layer in self._layers:
            kind = layer.name.rpartition(".")[2]
            if kind not in found and _PROJECTION.search(layer.name) and layer.is_plain_matrix:
                found[kind] = layer
        return list(found.values())

    def is_linear(self, layer: Layer) -> bool:
        """Return whether a plain layer is certainly a linear one that loaders build, unlike a router or a draft model.

        It is if it has a standard projection's name, or the same place in its block as a quantised layer.
        """
        if not (place := layer.place):
            return layer.is_head
        stack, number, path = place
        is_draft = _DRAFT_MODEL.search(layer.name) or (
            self.is_in_quantised_stack(layer) and number >= self._block_count
        )
        return not is_draft and (bool(_PROJECTION.search(path)) or (stack, _role(path)) in self._quantised_roles)

    def is_in_quantised_stack(self, layer: Layer) -> bool:
        """Return whether the layer is in a stack of blocks that has quantised layers, unlike a plain vision tower."""
        return (place := layer.place) is not None and place[0] in self._quantised_stacks

    @cached_property
    def _quantised_roles(self) -> set[tuple[str, str]]:
        return {(place[0], _role(place[2])) for layer in self.quantised if (place := layer.place)}

    @cached_property
    def _quantised_stacks(self) -> set[str]:
        return {stack for stack, _ in self._quantised_roles}

    @cached_property
    def _block_count(self) -> float:
        return hyperparameters.from_config(self.checkpoint.config).layers or float("inf")

    @property
    def _has_tied_head(self) -> bool:
        architecture = hyperparameters.from_config(self.checkpoint.config).architecture or ""
        names = {layer.name.rpartition(".")[2] for layer in self._layers}
        is_absent = self.is_complete and "lm_head" not in names and not names.isdisjoint(("embed_tokens", "wte"))
        is_tied = self.checkpoint.config.get("tie_word_embeddings", True)
        return bool(is_absent and is_tied) and architecture.endswith(("ForCausalLM", "LMHeadModel"))


def _role(path: str) -> str:
    return _EXPERT_NUMBER.sub(".", path)


def _in_order(layers: list[Layer]) -> list[Layer]:
    return sorted(layers, key=lambda layer: natural_key(layer.name))
