"""Changes to a model's JSON files and tensor names, with which `repair` fixes what a check has found."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding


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


@dataclass(frozen=True)
class Renaming:
    """New names for a model's tensors. `updates` are an adapter's, to be merged, and `spares` are to be left out."""

    code: Code
    description: str
    renames: dict[str, str]
    updates: frozenset[str]
    spares: frozenset[str]


Outcome = Finding | Correction | Renaming
"""What a check yields: a finding, or the fix for one."""


def findings_in(outcomes: Iterable[Outcome]) -> list[Finding]:
    return [each for each in outcomes if isinstance(each, Finding)]
