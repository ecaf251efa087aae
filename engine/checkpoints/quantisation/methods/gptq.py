"""GPTQ: integer codes packed into int32 along the inputs, with a scale and a zero point for each group of inputs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer
from weighbridge.engine.checkpoints.quantisation.patterns import Matcher, UnusableList, starting_with
from weighbridge.engine.util.integers import ceil_div

from .method import Method, group_count, group_size_of, is_size, list_of_text, wrong_shape

_IN_BLOCK = "modules_in_block_to_quantize"


def is_packed_along_inputs(layer: Layer) -> bool:
    """Return whether `qweight` has a column for each output, as in GPTQ."""
    codes, scales = layer.shape("qweight"), layer.shape("scales")
    return len(scales) == 2 and codes[1:] == scales[1:] and codes[0] != scales[0]


def is_packed_along_outputs(layer: Layer) -> bool:
    """Return whether `qweight` has a row for each input and is packed like its zero points, as in AWQ."""
    return "g_idx" not in layer.tensors and layer.shape("qweight")[1:] == layer.shape("qzeros")[1:]


def grouping_fault(bits: Any, group_size: Any) -> str | None:
    """Say which of a bit width and a group size is not valid, if either."""
    if not is_size(bits):
        return "the number of bits is not a positive whole number"
    return None if is_size(group_size) or group_size == -1 else "the group size is neither positive nor -1"


class Gptq(Method):
    title = "GPTQ"
    names = ("gptq", "gptq_marlin")
    scale_leaves = ("scales",)
    skip_keys = ("dynamic", _IN_BLOCK)
    tower_severity = None  # Only the language model's blocks are converted.

    @property
    def is_understood(self) -> bool:
        layout = self.settings.get("checkpoint_format") or self.settings.get("format") or "gptq"
        return str(layout).lower() in ("gptq", "gptq_v2") and not self.settings.get("is_marlin_format")

    def has_codes(self, layer: Layer) -> bool:
        return len(layer.shape("qweight")) == 2 and not is_packed_along_outputs(layer)

    def required_leaves(self, layer: Layer) -> list[str]:
        return ["scales", "qzeros", *(["g_idx"] if self._settings_of(layer).get("desc_act") else [])]

    def misfit(self, layer: Layer) -> str | None:
        settings = self._settings_of(layer)
        bits, group_size = settings.get("bits", 0), settings.get("group_size", 128)
        if fault := grouping_fault(bits, group_size):
            return fault
        (words, outputs), word_bits = layer.shape("qweight"), layer.tensors["qweight"].dtype.bits
        inputs = words * word_bits // bits
        groups = group_count(inputs, group_size)
        zeros = (groups, ceil_div(outputs * bits, word_bits))
        return wrong_shape(layer, {"scales": (groups, outputs), "qzeros": zeros, "g_idx": (inputs,)})

    def measure(self, layer: Layer) -> Settings:
        (words, outputs), zeros = layer.shape("qweight"), layer.shape("qzeros")
        if len(zeros) != 2 or (bits := 32 * zeros[1] // max(outputs, 1)) not in (2, 3, 4, 8):
            return {}
        return {"bits": bits, "group_size": group_size_of(words * 32 // bits, zeros[0]) if zeros[0] > 1 else -1}

    def allows_negative_scales(self, layer: Layer) -> bool:
        return True  # AutoRound uses the sign to reach the code -8.

    @property
    def skip_key(self) -> str:
        return " and ".join(key for key in self.skip_keys if self.settings.get(key)) or _IN_BLOCK

    @property
    def skip_list(self) -> list[str]:
        return []

    def targets(self, layer: Layer) -> bool:
        is_in_block = not self._in_block or not layer.place or any(each in layer.name for each in self._in_block)
        return is_in_block and not self._dynamic_rule(layer).startswith("-:")

    def skipping(self, plain: Sequence[Layer], quantised: Sequence[Layer]) -> Settings:
        changes: Settings = {}
        if wrong_rules := {rule for rule in map(self._dynamic_rule, quantised) if rule.startswith("-:")}:
            changes["dynamic"] = {key: each for key, each in self.settings["dynamic"].items() if key not in wrong_rules}
        changed = self.changed(changes)
        if any(changed.targets(layer) for layer in plain if layer.place) or any(map(changed.skips, quantised)):
            changes[_IN_BLOCK] = [list(dict.fromkeys(layer.place[2] for layer in quantised if layer.place))]
        return changes

    @cached_property
    def _in_block(self) -> list[str]:
        """Return the layers of a block that are quantised, which is empty if all are. They may be listed in groups."""
        groups = self.settings.get(_IN_BLOCK) or []
        if not isinstance(groups, list):
            raise UnusableList("it is not a list of names")
        return [name for group in groups for name in list_of_text([group] if isinstance(group, str) else group)]

    @cached_property
    def _dynamic_matchers(self) -> dict[str, Matcher]:
        if not isinstance(rules := self.settings.get("dynamic") or {}, dict):
            raise UnusableList("it is not an object whose keys are regexes")
        return {rule: starting_with([rule[2:] if rule.startswith(("+:", "-:")) else rule]) for rule in rules}

    def _dynamic_rule(self, layer: Layer) -> str:
        """Return the first of GPTQModel's `dynamic` rules that matches the layer, or an empty string."""
        names = layer.aliases if self._dynamic_matchers else ()
        return next((rule for rule, matches in self._dynamic_matchers.items() if any(map(matches, names))), "")

    def _settings_of(self, layer: Layer) -> Settings:
        overrides = self.settings["dynamic"][rule] if (rule := self._dynamic_rule(layer)) else None
        return self.settings | overrides if isinstance(overrides, dict) else self.settings
