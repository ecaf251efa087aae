import importlib
import json
from contextlib import contextmanager

import pytest

from support.adapters import Workshop
from weighbridge.engine import helpers


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory)


@pytest.fixture(scope="session")
def _plain(workshop):
    return workshop.adapter(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj", "down_proj"])


@pytest.fixture
def plain(_plain, tmp_path):
    """Six modules of rank 4 and alpha 8, to damage."""
    return _plain.copy(tmp_path / "adapter")


@pytest.fixture(autouse=True)
def _ask_in_this_process(monkeypatch):
    """A helper takes seconds to import transformers. The command line's tests go through a real one."""

    @contextmanager
    def asking(module, arguments, _status):
        function = getattr(importlib.import_module(f"weighbridge.engine.{module}"), module.rpartition(".")[2])

        def wait():
            yield
            return json.loads(json.dumps(function(*json.loads(json.dumps(arguments)))))

        yield wait

    monkeypatch.setattr(helpers, "asking", asking)
