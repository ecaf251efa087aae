"""Saved results: sweeps and measurements in `.wbrun.json` files, which can be opened again and compared."""

import json
import math
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec

from weighbridge.engine.api.errors import BadJson, LimitExceeded, Unsupported, reporting_read_errors
from weighbridge.engine.api.results.sweep import SweepReport
from weighbridge.engine.api.results.training import Measurement

from .atomic_write import with_suffix

FORMAT, VERSION, SUFFIX = "weighbridge-run", 1, ".wbrun.json"
_MAX_BYTES = 10**7
_NEWER_FIELDS = {"reserved_bytes", "spilled_bytes", "evaluation_bytes", "needed_bytes", "host_bytes"}
_NEWER_FIELDS |= {"attention", "sources", "verdict", "largest_batch", "cards", "loading_bytes"}
_NEWER_FIELDS |= {"architecture", "layers", "offload"}
_REMEDY = "Measure again and save the results, with File > Save results or with --save."


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


@dataclass(frozen=True, slots=True)
class SavedResults:
    """A sweep, or the measurements of a training step, with the `command` that would repeat them."""

    command: str
    sweep: SweepReport | None = None
    measured: tuple[Measurement, ...] = ()
    saved_at: str = field(default_factory=_now)

    @property
    def is_empty(self) -> bool:
        return not (self.sweep.points if self.sweep else self.measured)


def encode(results: SavedResults) -> bytes:
    """Return the contents of a `.wbrun.json` file."""
    fields = asdict(results, dict_factory=_without_unset_new_fields)
    return json.dumps({"format": FORMAT, "version": VERSION} | fields, indent=1).encode() + b"\n"


def _without_unset_new_fields(fields: list[tuple[str, object]]) -> dict[str, object]:
    """Return the fields as a dict, without those in `_NEWER_FIELDS` that are empty.

    Older files lack those fields, so this lets an older file be opened and saved again unchanged.
    """
    return {name: value for name, value in fields if value or name not in _NEWER_FIELDS}


def is_results_file(typed: str) -> bool:
    """Return whether a typed path, which may be quoted, names a file of saved results."""
    return typed.rstrip(" \"'”").endswith(SUFFIX)


def name_of(path: Path) -> str:
    """Return the file's name without `.wbrun.json`."""
    return with_suffix(path, SUFFIX).name.removesuffix(SUFFIX)


def read(path: Path) -> SavedResults:
    """Read and validate a file of saved results. Raises a `WeighbridgeError` that names the cause."""
    with reporting_read_errors(path), path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise LimitExceeded(f"{path.name} is over 10 MB, too large to be saved results.", file=path, remedy=_REMEDY)
    try:
        fields = json.loads(content, parse_float=_parse_finite, parse_constant=_parse_finite)
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise Unsupported(f"{path.name} does not hold saved results.", file=path, remedy=_REMEDY)
        if fields.get("version") != VERSION:
            message = f"{path.name} has version {fields.get('version')!r} of the format; only {VERSION} is supported."
            raise Unsupported(message, file=path, remedy="Upgrade Weighbridge.")
        results = msgspec.convert(fields, SavedResults)
        _require_positive_numbers(results)
        _require_consistency(results)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise BadJson(f"{path.name} is damaged: {error}.", file=path, remedy=_REMEDY) from error
    return results


def _parse_finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _require_positive_numbers(results: SavedResults) -> None:
    """Raise ValueError unless every number that the charts divide by, or take the logarithm of, is positive."""
    numbers: list[float | None] = []
    if results.sweep:
        numbers += [
            results.sweep.setup.tokens,
            len(results.sweep.points),
            *(point.chunk_tokens for point in results.sweep.points),
        ]
        for point in (results.sweep.baseline, *results.sweep.points):
            measured = (point.peak_bytes, point.seconds, point.seconds_min, point.seconds_max)
            numbers += [point.predicted_bytes, *(measured if any(measured) else ())]
    for step in results.measured:
        numbers += [len(step.predicted.stages), step.predicted.total_bytes]
        numbers += [step.total_bytes, step.tokens_per_second] if step.stages else []
    if not (numbers and all(number and 0 < number < 2**63 for number in numbers)):
        raise ValueError("a size or a time is missing, or out of range")


def _require_consistency(results: SavedResults) -> None:
    """Raise ValueError if the fields contradict each other."""
    if len({step.tiled for step in results.measured}) < len(results.measured):
        raise ValueError("it has two measurements of the same step")
    if sweep := results.sweep:
        if not all((p.seconds_min or 0) <= (p.seconds or 0) <= (p.seconds_max or 0) for p in sweep.points):
            raise ValueError("a median time is not between its minimum and its maximum")
        if sweep.recommended and sweep.recommended.chunk_tokens not in (p.chunk_tokens for p in sweep.points):
            raise ValueError("it recommends a chunk size that was not measured")
