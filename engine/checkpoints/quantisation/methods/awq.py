"""AWQ: integer codes packed into int32 along the outputs, with a scale and a zero point for each group of inputs."""

from weighbridge.engine.checkpoints.quantisation.declarations import Settings
from weighbridge.engine.checkpoints.quantisation.layers import Layer
from weighbridge.engine.checkpoints.quantisation.patterns import substring_rule

from .gptq import grouping_fault, is_packed_along_inputs, is_packed_along_outputs
from .method import Method, group_count, group_size_of, wrong_shape


class Awq(Method):
    title = "AWQ"
    names = ("awq", "awq_marlin")
    scale_leaves = ("scales",)
    skip_keys = ("modules_to_not_convert",)

    @property
    def _layout(self) -> str:
        return str(self.settings.get("version") or self.settings.get("format") or "gemm").lower()

    @property
    def is_understood(self) -> bool:
        return self._layout in ("gemm", "gemv") and self.settings.get("backend") != "llm-awq"

    def has_codes(self, layer: Layer) -> bool:
        return len(layer.shape("qweight")) == 2 and not is_packed_along_inputs(layer)

    def required_leaves(self, layer: Layer) -> list[str]:
        return ["scales", *(["qzeros"] if self.settings.get("zero_point", True) else [])]

    def misfit(self, layer: Layer) -> str | None:
        bits = self.settings.get(self._key("bits", "w_bit"), 4)
        group_size = self.settings.get(self._key("group_size", "q_group_size"), 128)
        if fault := grouping_fault(bits, group_size):
            return fault
        rows, words = layer.shape("qweight")
        if self._layout == "gemv":  # A row for each output, in which the groups are padded to suit the kernel.
            return None if layer.shape("scales")[:1] == (rows,) else f"{layer.name} is not stored in the GEMV layout"
        groups = group_count(rows, group_size)
        return wrong_shape(layer, {"scales": (groups, words * 32 // bits), "qzeros": (groups, words)})

    def measure(self, layer: Layer) -> Settings:
        (rows, words), scales = layer.shape("qweight"), layer.shape("scales")
        if len(scales) != 2 or not is_packed_along_outputs(layer):
            return {"version": "gemv"} if scales[:1] == (rows,) else {}
        if (bits := 32 * words // max(scales[1], 1)) not in (2, 3, 4, 8):
            return {}
        return {
            self._key("bits", "w_bit"): bits,
            self._key("group_size", "q_group_size"): group_size_of(rows, scales[0]),
        } | ({} if self._layout == "gemm" else {"version": "gemm"})

    def restore(self, layer: Layer) -> Settings | None:
        measured = self.measure(layer)
        return {"quant_method": "awq", "version": "gemm", "zero_point": True} | measured if "bits" in measured else None

    def allows_negative_scales(self, layer: Layer) -> bool:
        return True  # AutoRound uses the sign to reach the code -8.

    def other_loader_lists(self, name: str) -> bool:
        return substring_rule(self.skip_list)(name)

    def _key(self, key: str, older_key: str) -> str:
        return older_key if older_key in self.settings else key
