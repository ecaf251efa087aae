from weighbridge.app.state.device_history import MAX_BINS, DeviceHistory
from weighbridge.app.state.monitor import MonitorState
from weighbridge.app.state.watched_folder import WatchedFolder
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import DeviceMemory, Done, Failed, MemorySample, ProcessMemory, StepsRead
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.requests import Explain, Fit
from weighbridge.engine.api.results.monitoring import Explanation, RecordedRun, StepColumns
from weighbridge.engine.api.results.watching import CheckedCheckpoint, FolderNews

OUT_OF_MEMORY = Finding("error", Code.OOM_LONG_BATCH, None, "Out of memory.", "Cut the batch.")
NAN = Finding("error", Code.NAN_VALUES, None, "It holds NaN.", "Repair it.")


def read(state, step_count, status="running", rank=0, findings=(), tokens=64):
    steps = tuple(range(len(state.series) + 1, step_count + 1))
    state.add_event(StepsRead(StepColumns(len(state.series), steps, steps, steps, steps, steps, {})))
    settings = {"path": "model", "tokens": tokens, "lora_targets": ["q_proj"]}
    run = RecordedRun(status, rank, (0, 1), step_count, fit_settings=settings)
    state.add_event(Done(Explanation("run", "recording", "A verdict.", findings, run=run)))


def test_a_run_is_followed_by_quick_readings_and_searched_once_when_it_has_died():
    state = MonitorState(Explain("run"))
    read(state, 3)
    assert state.is_followed and state.next_reading() == Explain("run", quick=True, first_row=3)
    assert state.take_search() is None
    read(state, 5, "failed", findings=(OUT_OF_MEMORY,))
    assert not state.is_followed and state.verdict == ("error", "A verdict.")
    assert [state.take_search(), state.take_search()] == [Explain("run", first_row=5), None]


def test_the_steps_are_read_afresh_when_another_rank_becomes_the_one_to_show():
    state = MonitorState(Explain("run"))
    read(state, 3)
    read(state, 5, "failed", rank=1)
    assert state.is_followed and state.next_reading().first_row == 0


def test_the_run_is_planned_again_only_when_its_settings_change():
    state, plans = MonitorState(Explain("run")), []
    for step, tokens in enumerate((64, 64, 128), 1):
        read(state, step, tokens=tokens)
        plans.append(state.take_plan())
    assert plans == [
        tokens and Fit("model", tokens, lora_targets=("q_proj",), quick=True) for tokens in (64, None, 128)
    ]


def test_only_the_first_bad_checkpoint_raises_the_alarm():
    folder = WatchedFolder("out")
    healthy, first_bad, second_bad = (
        folder.add(FolderNews(True, CheckedCheckpoint(f"checkpoint-{step}", "", step, str(step), errors)))
        for step, errors in ((1, ()), (2, (NAN,)), (3, (NAN,)))
    )
    assert healthy is second_bad is None
    assert first_bad.message.startswith("checkpoint-2") and "checkpoint-1" in first_bad.remedy
    assert folder.request("running").known == ("1", "2", "3")


def test_a_gpus_history_is_bounded_and_keeps_a_brief_peak_with_its_process():
    history = DeviceHistory()
    for second in range(0, 48 * 3600, 10):
        used = 900 if second == 20 * 3600 else 100
        processes = (ProcessMemory(second, "python", used),)
        history.add_sample(
            second, MemorySample(0, (DeviceMemory("GPU 0", "A", None, used, 1000, processes=processes),))
        )
    (track,) = history.tracks()
    start, peaks = max(track.peaks(), key=lambda each: each[1].used_bytes)
    assert len(track.peaks()) <= MAX_BINS and 0 <= 20 * 3600 - start < 300
    assert peaks.used_bytes == peaks.processes[20 * 3600, "python"] == 900
    assert (20 * 3600, "python") in track.main_processes(2)


def test_the_verdict_on_what_cannot_be_read_is_the_cause():
    state = MonitorState(Explain("run"))
    state.add_event(Failed(Finding("error", Code.BAD_JSON, None, "run is cut short. It ends early.", "Copy it.")))
    assert state.verdict == ("error", "run is cut short.")
