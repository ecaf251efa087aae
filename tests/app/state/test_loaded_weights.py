import pytest

from weighbridge.app.state.loaded_weights import LoadedWeights
from weighbridge.engine.api.events import Cancelled, Done, WorkerLost
from weighbridge.engine.api.results.machine import LoadedWeightsInfo


@pytest.fixture
def loaded():
    weights = LoadedWeights()
    weights.begin_load()
    weights.add_event(Done(LoadedWeightsInfo(device="cpu", size_bytes=3 << 20)))
    return weights


def test_loaded_weights_can_only_be_unloaded_and_only_once(loaded):
    assert (loaded.status, loaded.can_load, loaded.can_unload) == ("3.00 MiB on cpu", False, True)
    loaded.begin_unload()
    assert (loaded.status, loaded.can_load, loaded.can_unload) == ("Unloading…", False, False)
    loaded.add_event(Done(LoadedWeightsInfo()))
    assert (loaded.status, loaded.can_load, loaded.can_unload) == ("Not loaded", True, False)


def test_a_cancelled_load_can_be_started_again():
    weights = LoadedWeights()
    weights.begin_load()
    assert (weights.status, weights.can_load) == ("Loading…", False)
    weights.add_event(Cancelled())
    assert (weights.status, weights.can_load) == ("Not loaded", True)


@pytest.mark.parametrize("killed_to_cancel", [False, True])
def test_a_lost_worker_unloads_the_weights_with_a_note_only_if_a_cancel_caused_it(killed_to_cancel, loaded):
    note = loaded.lose_worker(WorkerLost(None, killed_to_cancel=killed_to_cancel))
    assert bool(note) == killed_to_cancel and loaded.can_load and "restarted" in loaded.status
    assert loaded.lose_worker(WorkerLost(None, killed_to_cancel=True)) is None
