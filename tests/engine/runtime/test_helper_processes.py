import subprocess
import sys

import pytest

from weighbridge.engine.runtime import helper_processes


def ask(question, limits=None):
    with helper_processes.ask_helper("any", [question], "Asking", limits) as wait:
        job = wait()
        try:
            while True:
                next(job)
        except StopIteration as end:
            return end.value


@pytest.mark.parametrize("failure", ['{"unknown": "out of memory"}\n', '{"missing": [', ""])
def test_a_helpers_answer_is_cached_but_its_failure_is_not(failure, monkeypatch):
    replies = iter([failure, '{"missing": []}\n'])

    def spawn(*_, **__):
        script = f"input(); print({next(replies)!r}, end='')"
        return subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    monkeypatch.setattr(helper_processes, "spawn", spawn)
    assert "unknown" in ask(failure)
    assert ask(failure) == ask(failure) == {"missing": []}


@pytest.mark.parametrize(("wall_seconds", "memory_bytes"), [(0.1, 1 << 40), (60, 1 << 20)])
def test_a_helper_is_killed_when_it_passes_its_time_or_its_memory(wall_seconds, memory_bytes, monkeypatch):
    command = [sys.executable, "-c", "import time; time.sleep(30)"]
    helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    monkeypatch.setattr(helper_processes, "spawn", lambda *_, **__: helper)
    assert ask("Wait", helper_processes.Limits(60, wall_seconds, memory_bytes))["past_limit"]
    assert helper.returncode not in (None, 0)
