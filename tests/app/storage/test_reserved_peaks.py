"""CUDA's reserved peak, from the allocator's reading to the events, the tables and saved results."""

import gc
from contextlib import contextmanager

import pytest

from support.jobs import events_of, result_of
from support.steps import save_small
from weighbridge.app.present import fit_text
from weighbridge.app.storage import saved_results
from weighbridge.engine.api.events import Peak
from weighbridge.engine.api.requests import Measure, Sweep
from weighbridge.engine.memory import peaks

RESERVED_BYTES = 3 << 30


@pytest.fixture(autouse=True)
def _a_cpu_that_reserves(monkeypatch):
    track = peaks._cpu_peak

    @contextmanager
    def reserving():
        with track() as reading:
            yield reading
        reading.reserved_bytes = RESERVED_BYTES

    monkeypatch.setattr(peaks, "_cpu_peak", reserving)
    gc.freeze()  # These jobs collect garbage often, which is slow with torch's objects to visit.
    yield
    gc.unfreeze()


def test_a_sweep_reports_reserved_memory_in_every_peak_and_every_point():
    *events, done = events_of(
        Sweep(64, hidden=16, intermediate=32, dtype="float32", device="cpu", chunks_tokens=(16,), repeats=1)
    )
    measured = [*(event for event in events if isinstance(event, Peak)), done.result.baseline, *done.result.points]
    assert [each.reserved_bytes for each in measured] == [RESERVED_BYTES] * 4


def test_a_measurement_shows_reserved_memory_after_being_saved_and_read(tmp_path):
    step = result_of(Measure(str(save_small(tmp_path, "llama", num_hidden_layers=1)), 8, dtype="float32", device="cpu"))
    (path := tmp_path / "step.wbrun.json").write_bytes(
        saved_results.encode(saved_results.SavedResults("", measured=(step,)))
    )
    assert ("Reserved", "3.00 GiB") in fit_text.measured_table(
        "", fit_text.by_variant_name(saved_results.read(path).measured)
    ).rows
