"""What keeps the window from stalling: events and charts in turns, and short garbage collections."""

import gc
import weakref

import shiboken6
from PySide6.QtCore import QObject

from weighbridge.app.window import engine_client
from weighbridge.app.window.charts import preloading
from weighbridge.engine.api.events import Phase
from weighbridge.engine.api.protocol import NO_JOB

PHASES = [Phase("load", "cpu", second, second + 1) for second in range(5)]


def send_phases(window):
    """Send one batch as the engine's thread does, and return the list that collects what is delivered."""
    delivered = []
    window.engine.phase_marked.connect(lambda phase: phase in PHASES and delivered.append(phase))
    window.engine._thread.batch.emit([(NO_JOB, phase) for phase in PHASES])
    return delivered


def test_a_batch_that_is_slow_to_show_is_delivered_in_order_over_several_turns(window, wait, monkeypatch):
    wait(lambda: not preloading.is_building())
    monkeypatch.setattr(engine_client, "_DELIVERY_SECONDS", 0)
    delivered = send_phases(window)
    window.engine._delivery_timer.timeout.emit()
    assert len(delivered) < len(PHASES)
    wait(lambda: len(delivered) == len(PHASES))
    assert delivered == PHASES


def test_held_events_are_delivered_when_they_are_released(window, wait):
    wait(lambda: not preloading.is_building())
    window.engine.hold_events()
    delivered = send_phases(window)
    window.engine._delivery_timer.timeout.emit()
    assert not delivered
    window.engine.release_events()
    wait(lambda: len(delivered) == len(PHASES))
    assert delivered == PHASES


def test_events_wait_for_the_charts_that_are_being_built(window, wait):
    preloading.build_in_turn(window, lambda: delivered.append("chart"), lambda: delivered.append("chart"))
    delivered = send_phases(window)
    wait(lambda: PHASES[-1] in delivered)
    assert delivered == ["chart", "chart", *PHASES]


def test_steps_are_built_in_order_and_none_at_once(qapp, wait):
    built, owner = [], QObject()
    preloading.build_in_turn(owner, lambda: built.append("first"), lambda: built.append("second"))
    assert not built
    wait(lambda: len(built) == 2)
    assert built == ["first", "second"]


def test_a_step_is_dropped_if_its_owner_has_been_deleted(qapp, wait):
    built, gone, owner = [], QObject(), QObject()
    preloading.build_in_turn(gone, lambda: built.append("gone"))
    preloading.build_in_turn(owner, lambda: built.append("kept"))
    shiboken6.delete(gone)
    wait(lambda: built)
    assert built == ["kept"]


def test_a_long_list_is_left_out_of_later_collections_and_is_still_freed(window):
    class Tensor:
        pass

    tensors = [Tensor() for _ in range(50_000)]
    first = weakref.ref(tensors[0])
    gc.collect()
    assert not any(isinstance(each, Tensor) for each in gc.get_objects())
    del tensors
    assert first() is None
