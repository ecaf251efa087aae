import json
import subprocess
import sys
import time

import pytest

from support.jobs import events_of, failure_of
from support.streams import GIB, MIB, WrittenStream, codes_of, explained, findings_of
from weighbridge.engine import jobs
from weighbridge.engine.api.events import BytesDone, ShardsPlanned
from weighbridge.engine.api.requests import Explain
from weighbridge.engine.jobs.workspace import Workspace


def steps_in(batches):
    return [step for batch in batches for step in batch.step]


def test_a_healthy_run_has_its_steps_and_peaks_and_no_findings(tmp_path):
    WrittenStream(tmp_path).steps(2).steps(length=1024, loss=None).ends()
    result, (batch,) = explained(tmp_path)
    assert (result.findings, result.run.status, result.run.step_count) == ((), "finished", 3)
    assert (batch.step, batch.loss, batch.tokens) == ((1, 2, 3), (2.5, 2.5, None), (2048, 2048, 4096))
    assert batch.peaks["backward"] == (10 * GIB, 10 * GIB, 12 * GIB)
    assert [(each.peak_allocated_bytes, each.peak_reserved_bytes) for each in result.devices] == [(12 * GIB, 13 * GIB)]


def test_a_stream_is_found_by_its_folder_an_outer_folder_or_its_content(tmp_path):
    stream = WrittenStream(tmp_path / "run/recording").steps(2).ends()
    (renamed := tmp_path / "renamed.log").write_bytes(stream.path.read_bytes())
    for path in (stream.path, stream.path.parent, tmp_path / "run", renamed):
        assert explained(path)[0].run.step_count == 2


def test_a_stream_that_is_cut_anywhere_gives_every_whole_step(tmp_path):
    path = WrittenStream(tmp_path).steps(3).runs_out().ends("failed").path
    whole = path.read_bytes()
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        result, batches = explained(tmp_path)
        assert len(steps_in(batches)) == whole[:size].rpartition(b"\n")[0].count(b'"type": "step"')
        assert "recording-incomplete" not in [finding.code for finding in result.findings]


@pytest.mark.parametrize("line", ["\0\0\0", "[1]", '{"type": "step", "step": 9}', '{"type": "failure", "time": "x"}'])
def test_a_damaged_line_is_counted_and_the_rest_is_read(tmp_path, line):
    WrittenStream(tmp_path).steps(2).append(line + "\n").steps(2).ends()
    result, batches = explained(tmp_path)
    assert steps_in(batches) == [1, 2, 3, 4]
    assert [(each.code, each.message[:6]) for each in result.findings] == [("recording-incomplete", "1 line")]


@pytest.mark.parametrize("value", [None, "text", [], {"a": "b"}, -1, 1e300, float("nan")])
def test_a_wrong_value_in_any_field_never_ends_in_an_internal_error(tmp_path, value):
    stream = WrittenStream(tmp_path).settings({"model_type": "llama"}).steps(2).interlude("saving", path="checkpoint")
    records = [json.loads(line) for line in stream.runs_out().ends("failed").path.read_text().splitlines()]
    for index, record in enumerate(records):
        for key in record:
            changed = [*records[:index], record | {key: value}, *records[index + 1 :]]
            stream.path.write_text("".join(json.dumps(each) + "\n" for each in changed))
            ending = events_of(Explain(str(tmp_path), quick=True))[-1]
            assert hasattr(ending, "result") or ending.finding.code in ("bad-header", "unsupported"), (key, ending)


def test_unknown_records_and_keys_are_ignored(tmp_path):
    WrittenStream(tmp_path, colour="red").write("weather", rain=True).steps(2, learning_rate=1e-4).ends()
    assert findings_of(tmp_path) == ()


def test_a_later_version_is_refused(tmp_path):
    stream = WrittenStream(tmp_path, version=2)
    finding = failure_of(Explain(str(tmp_path)))
    assert (finding.code, finding.file, finding.remedy) == ("unsupported", stream.path.name, "Upgrade Weighbridge.")


def test_a_damaged_header_costs_only_its_own_stream(tmp_path):
    (tmp_path / "rank-1-pid-1.wbrec.jsonl").write_text("not a header\n")
    assert failure_of(Explain(str(tmp_path))).code == "bad-header"
    WrittenStream(tmp_path).steps().ends()
    assert codes_of(tmp_path) == [("warning", "recording-incomplete")]


def test_a_missing_path_an_empty_folder_and_an_absent_rank_are_named(tmp_path):
    assert "absent does not exist" in failure_of(Explain(str(tmp_path / "absent"))).message
    assert "holds no recording" in failure_of(Explain(str(tmp_path))).message
    WrittenStream(tmp_path)
    assert failure_of(Explain(str(tmp_path), rank=3)).message == "The recording has no rank 3."


def test_following_reads_only_what_was_appended(tmp_path):
    stream, workspace = WrittenStream(tmp_path, is_alive=True).steps(50), Workspace()
    assert explained(tmp_path, workspace)[0].run.status == "running"
    size = stream.path.stat().st_size
    stream.steps(2).ends()
    events = events_of(Explain(str(tmp_path), first_row=50), workspace)
    (plan,) = (event for event in events if isinstance(event, ShardsPlanned))
    assert plan.shards[0].size_bytes == stream.path.stat().st_size - size
    assert (events[-2].steps.first_row, events[-2].steps.step, events[-1].result.run.status) == (
        50,
        (51, 52),
        "finished",
    )


def test_an_evaluation_counts_towards_its_step_whichever_is_written_first(tmp_path):
    stream, workspace = WrittenStream(tmp_path, is_alive=True).interlude("evaluation", step=1).steps(3), Workspace()
    assert explained(tmp_path, workspace)[1][0].peaks["evaluation"] == (12 * GIB, None, None)
    stream.interlude("evaluation", peak_bytes=13 * GIB)
    (again,) = explained(tmp_path, workspace, first_row=3)[1]
    assert (again.first_row, again.peaks["evaluation"]) == (2, (13 * GIB,))


def test_a_restart_in_the_same_folder_is_explained_in_place_of_the_first_run(tmp_path):
    workspace = Workspace()
    for rank in (0, 1):
        first = WrittenStream(tmp_path, rank, world_size=2, time=time.time() - 60).steps(3).runs_out().ends("failed")
    explained(tmp_path, workspace)
    for rank in (1, 0):
        resumed = WrittenStream(tmp_path, rank, world_size=2, is_alive=True)
        resumed.step = 2
        resumed.steps(5)
    result, batches = explained(tmp_path, workspace, first_row=3)
    assert (steps_in(batches), result.run.status, result.run.ranks) == ([3, 4, 5, 6, 7], "running", (0, 1))
    assert [(each.severity, "latest of 2 runs" in each.message) for each in result.findings] == [("note", True)]
    assert explained(first.path)[0].run.status == "failed"


def test_a_cancelled_read_goes_on_where_it_stopped(tmp_path):
    WrittenStream(tmp_path).steps(9000).ends()
    job = jobs.run(Explain(str(tmp_path)), workspace := Workspace())
    assert next(event for event in job if isinstance(event, BytesDone)).overall_bytes == MIB
    job.close()
    result, batches = explained(tmp_path, workspace)
    assert (steps_in(batches), len(batches), result.findings) == (list(range(1, 9001)), 5, ())


def test_reading_needs_only_the_standard_library(tmp_path):
    WrittenStream(tmp_path).settings({"model_type": "llama"}).runs_out()
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(("torch", "transformers", "numpy", "psutil")))
        from weighbridge.engine import jobs
        from weighbridge.engine.api.requests import Explain
        result = list(jobs.run(Explain(sys.argv[1]), jobs.Workspace()))[-1].result
        print(result.run.status, *(each.code for each in result.findings), result.findings[-1].remedy)
    """
    printed = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True
    ).stdout
    assert printed == "killed oom-never-fitted not-modelled Use an engine that has torch and transformers.\n"
