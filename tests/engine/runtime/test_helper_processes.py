import subprocess
import sys

import pytest

from weighbridge.engine.runtime import helper_processes


def ask(question):
    with helper_processes.ask_helper("any", [question], "Asking") as wait:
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
