"""Feeds the state of the Model or Adapter panel with the events of real jobs."""

from dataclasses import replace

from support.jobs import events_of
from weighbridge.app.state.tensor_index import TensorTable
from weighbridge.engine.api.events import TensorsListed
from weighbridge.engine.api.requests import Inspect


def headers_of(path):
    table, events = TensorTable(), events_of(Inspect(str(path)))
    table.extend(tensor for event in events if isinstance(event, TensorsListed) for tensor in event.tensors)
    return events[-1].result, table


def open_in(state, path, **changes):
    inspection, table = headers_of(path)
    state.open(replace(inspection, **changes), table)
    return state


def check(state):
    for event in events_of(replace(state.begin_check(), against_config=False)):
        state.add_event(event)
    return state
