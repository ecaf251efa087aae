"""Sweeps and measured steps, in files that can be opened again and compared."""

import json
import math
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec

from weighbridge.engine.api.errors import BadJson, PastLimit, Unsupported, reading
from weighbridge.engine.api.results.sweep import SweepReport
from weighbridge.engine.api.results.training import Measurement

from .atomic_write import with_suffix

FORMAT, VERSION, SUFFIX = "weighbridge-run", 1, ".wbrun.json"
MOST_BYTES = 10**7
_REMEDY = "Save the run again, with File > Save run or with --save."


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


@dataclass(frozen=True, slots=True)
class SavedRun:
    """It has a sweep, or measured steps. `command` takes them again."""

    command: str
    sweep: SweepReport | None = None
    measured: tuple[Measurement, ...] = ()
    saved_at: str = field(default_factory=_now)

    @property
    def is_empty(self) -> bool:
        return not (self.sweep.points if self.sweep else self.measured)


def encode(run: SavedRun) -> bytes:
    fields = asdict(run, dict_factory=_recorded)
    return json.dumps({"format": FORMAT, "version": VERSION} | fields, indent=1).encode() + b"\n"


def _recorded(fields: list[tuple[str, object]]) -> dict[str, object]:
    """Leave out the newer figures where there are none, so that an older run is saved again as it was."""
    return {
        name: value for name, value in fields if name not in ("reserved_bytes", "spilled_bytes") or value is not None
    }


def is_run(typed: str) -> bool:
    return typed.rstrip(" \"'”").endswith(SUFFIX)


def name_of(path: Path) -> str:
    return with_suffix(path, SUFFIX).name.removesuffix(SUFFIX)


def read(path: Path) -> SavedRun:
    """Raises a `WeighbridgeError`."""
    with reading(path), path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise PastLimit(f"{path.name} is over 10 MB, which no saved run is.", file=path, remedy=_REMEDY)
    try:
        fields = json.loads(content, parse_float=_finite, parse_constant=_finite)
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise Unsupported(f"{path.name} is not a saved run.", file=path, remedy=_REMEDY)
        if fields.get("version") != VERSION:
            message = f"{path.name} has version {fields.get('version')!r} of the format, and this program {VERSION}."
            raise Unsupported(message, file=path, remedy="Upgrade Weighbridge.")
        run = msgspec.convert(fields, SavedRun)
        _check_figures(run)
        _check_agreement(run)
    except (ValueError, RecursionError) as error:
        raise BadJson(f"{path.name} is damaged: {error}.", file=path, remedy=_REMEDY) from error
    return run


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _check_figures(run: SavedRun) -> None:
    """Those that the charts divide by, or take the logarithm of."""
    figures: list[float | None] = []
    if run.sweep:
        figures += [run.sweep.setup.tokens, len(run.sweep.points), *(point.chunk_tokens for point in run.sweep.points)]
        for point in (run.sweep.baseline, *run.sweep.points):
            measured = (point.peak_bytes, point.seconds, point.seconds_min, point.seconds_max)
            figures += [point.predicted_bytes, *(measured if any(measured) else ())]
    for step in run.measured:
        figures += [len(step.predicted.stages), step.predicted.total_bytes]
        figures += [step.total_bytes, step.tokens_per_second] if step.stages else []
    if not (figures and all(figure and 0 < figure < 2**63 for figure in figures)):
        raise ValueError("a size or a time is missing, or out of range")


def _check_agreement(run: SavedRun) -> None:
    if len({step.tiled for step in run.measured}) < len(run.measured):
        raise ValueError("it has the same step twice")
    if sweep := run.sweep:
        if not all((p.seconds_min or 0) <= (p.seconds or 0) <= (p.seconds_max or 0) for p in sweep.points):
            raise ValueError("a median time is not between its least and its most")
        if sweep.recommended and sweep.recommended.chunk_tokens not in (p.chunk_tokens for p in sweep.points):
            raise ValueError("it recommends a chunk that was not measured")
