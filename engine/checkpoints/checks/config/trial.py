"""The result of a trial load, as the helper process sends it to the worker."""

import re
from dataclasses import dataclass, field
from typing import Any

_UNUSED_IN_INFERENCE = re.compile(r"(^|\.)(masked_spec_embed|mask_token|num_batches_tracked|position_ids|inv_freq)$")


def is_needed(name: str) -> bool:
    """Return whether inference needs this tensor from the files. Others serve training alone, or are computed."""
    return not _UNUSED_IN_INFERENCE.search(name)


@dataclass(frozen=True)
class Trial:
    """What transformers made of a config and a set of tensor names and shapes."""

    unknown: str = ""
    """Why the helper process failed, if it did."""
    unsupported: str = ""
    """Why transformers' own classes could not be tried on this model."""
    bad_config: str = ""
    """transformers' reason for refusing the config."""
    unconvertible: bool = False
    """Whether tensors that transformers stacks while loading do not fit together."""
    is_native: bool = False
    """Whether transformers has classes of its own for the config's `model_type`."""
    class_name: str = ""
    """The class that was loaded. It is empty if the config names none, and the model without a head was tried."""
    tied: list[str] = field(default_factory=list)
    """The weights that share another's values, as the config says or by default."""
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    mismatched: list[list[Any]] = field(default_factory=list)
    """For each tensor of the wrong shape: its name, its shape, and the shape that the config implies."""
    renames: dict[str, str] = field(default_factory=dict)
    """The right names of tensors that are nested wrongly. The lists above describe a load under these names."""
    has_wrong_architecture: bool = False
    """Whether `architectures` names a class that does not belong to `model_type`."""
    architecture_fix: dict[str, Any] = field(default_factory=dict)
    """The value of one of those two fields under which the tensors load, if there is only one."""
    is_headless: bool = False
    """Whether the tensors were saved from the model without a head, and only the loaded class's head is missing."""
    text_class: str = ""
    """The class of a multimodal model's language model, if the tensors are just that part, under that class's names."""

    @property
    def was_loaded(self) -> bool:
        return not (self.unknown or self.unsupported or self.bad_config or self.unconvertible)

    @property
    def fault_count(self) -> int:
        """Return how many of the model's tensors would get random values."""
        return sum(map(is_needed, self.missing)) + len(self.mismatched)

    @property
    def needs_other_code(self) -> bool:
        """Return whether the model may be of another design than transformers' own, rather than just incomplete."""
        has_other_names = self.fault_count and (self.unexpected or self.has_wrong_architecture)
        return bool(has_other_names or self.bad_config or (self.unsupported and not self.is_native))

    @property
    def fits(self) -> bool:
        return self.was_loaded and not self.fault_count
