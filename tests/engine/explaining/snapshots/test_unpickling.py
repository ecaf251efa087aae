import gc
import os
import pickle
import random
import subprocess
import sys
from contextlib import suppress

import pytest

from support.jobs import returned
from support.snapshots import Gpu, snapshot_of, write_pickle
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import BytesDone
from weighbridge.engine.explaining.snapshots.explain import explain_snapshot
from weighbridge.engine.explaining.snapshots.unpickling import MAX_SNAPSHOT_BYTES


@pytest.fixture
def path(tmp_path):
    return write_pickle(tmp_path / "snapshot.pickle", snapshot_of(Gpu().churn(20)))


def refusal(path):
    with pytest.raises(WeighbridgeError) as raised:
        returned(explain_snapshot(path))
    assert path.name in raised.value.finding.message
    return raised.value.finding.code


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_pickle_protocol_is_read(path, protocol):
    gpu = Gpu().churn(100)
    write_pickle(path, snapshot_of(gpu) | {"note": "long " * 100, "ratio": 0.5}, protocol)
    assert returned(explain_snapshot(path)).devices[0].peak_allocated_bytes == gpu.allocator.peak_allocated_bytes


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_that_would_call_a_function_is_refused_without_calling_it(path, protocol):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.parent / "made"),)

    assert refusal(write_pickle(path, {"segments": [MakesFolder()]}, protocol)) == "unsupported"
    assert not (path.parent / "made").exists()


@pytest.mark.parametrize("value", [{"loss": 1}, [1, 2], [{"a": 1}], "text", {"segments": 3}, {"segments": [{}]}])
def test_a_pickle_of_other_data_is_refused(path, value):
    assert refusal(write_pickle(path, value)) == "bad-header"


def test_a_huge_memo_index_is_refused_before_it_is_allocated(path):
    path.write_bytes(b"\x80\x02]r\xff\xff\xff\x7f.")
    assert refusal(path) == "bad-header"


def test_a_file_that_is_cut_anywhere_is_reported_as_cut_short(path):
    data = path.read_bytes()
    for length in (*range(2, len(data), 211), len(data) - 1):
        path.write_bytes(data[:length])
        assert refusal(path) == "file-truncated"


def test_a_file_past_the_limit_is_refused_unread(path):
    os.truncate(path, MAX_SNAPSHOT_BYTES + 1)
    assert refusal(path) == "past-limit"


def test_damage_gives_a_result_or_one_of_our_errors(path):
    data, rng, results = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        position = rng.randrange(len(data))
        path.write_bytes(data[:position] + rng.randbytes(1) + data[position + 1 :])
        with suppress(WeighbridgeError):
            results += returned(explain_snapshot(path)).kind == "snapshot"
    assert 0 < results < 300


def test_loading_reports_progress_and_can_be_cancelled(path):
    write_pickle(path, snapshot_of(Gpu().churn(2000)))
    done = [event.overall_bytes for event in explain_snapshot(path) if isinstance(event, BytesDone)]
    assert len(done) > 5 and done == sorted(done) and done[-1] == path.stat().st_size
    job = explain_snapshot(path)
    next(event for event in job if isinstance(event, BytesDone))
    job.close()
    assert gc.isenabled()


def test_reading_needs_no_torch(path):
    script = (
        "import pathlib, sys; sys.modules['torch'] = None\n"
        "from weighbridge.engine.explaining.snapshots.explain import explain_snapshot\n"
        "list(explain_snapshot(pathlib.Path(sys.argv[1])))"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 0
