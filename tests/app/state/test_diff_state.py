import numpy as np
from safetensors.numpy import save_file

from support.jobs import events_of
from weighbridge.app.state.diff import DiffState
from weighbridge.engine.api.events import Cancelled
from weighbridge.engine.api.requests import Diff


def compare(state, folder, ending=None, **later):
    ones = np.ones(4, np.float32)
    save_file(dict.fromkeys(("little", "much", "same"), ones), a := folder / "a.safetensors")
    save_file({name: ones * factor for name, factor in later.items()}, b := folder / "b.safetensors")
    *events, done = events_of(Diff(str(a), str(b)))
    state.begin()
    for event in (*events, ending or done):
        state.add_event(event)
    return state


def test_added_tensors_come_first_and_then_the_most_changed(tmp_path):
    state = compare(DiffState(), tmp_path, little=1.1, much=3, same=1, new=1)
    assert ([change.name for change in state.changes], state.row_of("little")) == (["new", "much", "little"], 2)


def test_a_cancelled_comparison_changes_nothing_now_or_later(tmp_path):
    state = compare(DiffState(), tmp_path, little=1, much=3, same=1)
    compare(state, tmp_path, Cancelled(), little=2, much=1, same=1)
    assert [change.name for change in state.changes] == ["much"]
    assert compare(state, tmp_path, little=1, much=1, same=1).changes == []
