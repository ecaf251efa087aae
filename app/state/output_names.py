"""Suggests where to save the output of Consolidate, Repair and Merge.

Paths are handled as text, not as a `Path`, since the engine may be on another operating system.
"""

import re

from weighbridge.engine.api.paths import WEIGHT_SUFFIXES

_WEIGHT_SUFFIX = re.compile(f"({'|'.join(map(re.escape, WEIGHT_SUFFIXES))})$")
_IN_A_TRAINER_CHECKPOINT = re.compile(r"(?P<run>.*[/\\]|)(?P<checkpoint>checkpoint-[0-9]+)([/\\].*)?")


def suggest_output(source: str, label: str) -> str:
    """Return a path beside `source` for its output, such as `my-adapter-merged` for the label "merged".

    The output of a `checkpoint-N` folder, or of anything in it, is `merged-checkpoint-N`. Trainer takes every folder
    whose name starts with `checkpoint-N` for one of its own, and deletes it to keep within `save_total_limit`.
    """
    if match := _IN_A_TRAINER_CHECKPOINT.fullmatch(source):
        return f"{match['run']}{label}-{match['checkpoint']}"
    return f"{_WEIGHT_SUFFIX.sub('', source)}-{label}"
