"""Runs training scripts in child processes, and reads what they recorded with nothing but `json`."""

import json
import os
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).parents[1] / "engine" / "recording" / "scripts"


class Recorded(list):
    """The whole lines of one stream."""

    def __init__(self, path):
        super().__init__(json.loads(line, parse_constant=_refuse) for line in path.read_text().split("\n")[:-1])

    def of(self, kind):
        return [record for record in self if record["type"] == kind]

    def column(self, key):
        return [step.get(key) for step in self.of("step")]

    def fields(self, kind, *keys):
        return [tuple(record.get(key) for key in keys) for record in self.of(kind)]


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def streams(folder):
    return [Recorded(path) for path in sorted(Path(folder).glob("*.wbrec.jsonl"))]


def stream(folder):
    (only,) = streams(folder)
    return only


def python(*arguments, cwd):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)


def run_scenarios(script, folder, *arguments):
    """Run a script whose last line of output is what its scenarios measured for themselves, and return that."""
    finished = python(SCRIPTS / script, *arguments, cwd=folder)
    assert finished.returncode == 0 and "weighbridge:" not in finished.stderr, finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])
