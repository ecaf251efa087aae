"""Runs that others measured on real GPUs and published. The figures are kept outside the repository."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from support.jobs import result_of
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit

FOLDER = Path(__file__).parents[3] / "shared" / "gpu-figures"
FITCHECK_CONTEXT_BYTES = int(140.875 * 2**20)  # fitcheck adds this to the reserved peak, and publishes the sum.


@dataclass(frozen=True)
class PublishedRun:
    source: str
    model: str
    flags: str
    allocated_bytes: int | None = None
    reserved_bytes: int | None = None
    process_bytes: int | None = None
    outcome: str | None = None

    @property
    def request(self):
        settings, words = {}, iter(shlex.split(self.flags))
        for flag in words:
            option = next(each for each in options_of(Fit).values() if flag in (*each.flags, each.off_flag))
            settings[option.name] = flag in option.flags if option.value_type is bool else option.parse(next(words))
        return Fit(str(FOLDER / "configs" / self.model), quick=True, **settings)

    @property
    def known_reserved_bytes(self):
        """fms-acceleration's figure is sampled from nvidia-smi, so it gives no reserved peak."""
        if self.source == "fitcheck" and self.process_bytes:
            return self.process_bytes - FITCHECK_CONTEXT_BYTES
        return self.reserved_bytes

    def predict(self):
        return result_of(self.request).stock


def published_runs():
    path = FOLDER / "figures.json"
    return [PublishedRun(**row) for row in json.loads(path.read_text())] if path.exists() else []
