"""Changes to a model's JSON files, with which `repair` fixes what a check has found."""

import copy
from dataclasses import dataclass, field
from typing import Any

from weighbridge.engine.api.codes import Code


@dataclass(frozen=True)
class Correction:
    """A change to one JSON file, which fixes the finding with this `code`.

    The keys of `values` and `removed` are dotted paths, such as `text_config.eos_token_id`. A file that is absent is
    created, and one that is left empty is not written. `description` is a sentence for the preview.
    """

    code: Code
    file: str
    description: str
    values: dict[str, Any] = field(default_factory=dict)
    removed: tuple[str, ...] = ()

    def applied_to(self, contents: dict[str, Any]) -> dict[str, Any]:
        """Return a corrected copy of the file's contents."""
        corrected = copy.deepcopy(contents)
        for path in (*self.removed, *self.values):
            *parents, key = path.split(".")
            section = corrected
            for parent in parents:
                section = section.setdefault(parent, {})
            if path in self.values:
                section[key] = self.values[path]
            else:
                section.pop(key, None)
        return corrected
