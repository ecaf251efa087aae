"""Writes a recording's streams by hand, to describe runs that this machine cannot make, such as those on a GPU."""

import json
import os
import socket
import time

from support.jobs import events_of
from weighbridge.engine.api.events import Done, StepsRead
from weighbridge.engine.api.requests import Explain

MIB, GIB = 1 << 20, 1 << 30
NO_SUCH_PID = 2**22 + 1


class WrittenStream:
    """One rank of a run on a 24 GiB card, whose process is gone unless `is_alive`. Each step takes a second."""

    def __init__(self, folder, rank=0, *, kind="cuda", total_bytes=24 * GIB, is_alive=False, **header):
        folder.mkdir(parents=True, exist_ok=True)
        pid = os.getpid() if is_alive else NO_SUCH_PID
        self.step, self.time = 0, header.pop("time", time.time())
        self.path = folder / f"rank-{rank}-pid-{header.get('pid', pid)}.wbrec.jsonl"
        fields = {"format": "weighbridge-recording", "version": 1, "time": self.time, "rank": rank, "world_size": 1}
        fields |= {"host": socket.gethostname(), "pid": pid, "script": "train.py", "torch": "2.9.0"}
        self.write("header", **fields | header)
        self.write("device", kind=kind, index=rank, name="NVIDIA GeForce RTX 4090", total_bytes=total_bytes)

    def write(self, record_type, **fields):
        return self.append(json.dumps({"type": record_type, **fields}) + "\n")

    def append(self, text):
        with self.path.open("a") as file:
            file.write(text)
        return self

    def begin(self, phase, batch=(4, 512), used_bytes=8 * GIB):
        return self.write("phase", step=self._step_in(phase), phase=phase, batch=batch, used_bytes=used_bytes)

    def steps(self, count=1, *, length=512, resting_bytes=8 * GIB, **changes):
        """Write steps whose activations take 1 MiB for each token."""
        for _ in range(count):
            self.begin("forward", (4, length), resting_bytes)
            self.step, self.time, peak = self.step + 1, self.time + 1, resting_bytes + 4 * length * MIB
            fields = {"step": self.step, "time": self.time, "seconds": 1.0, "loss": 2.5, "gradient_norm": 0.5}
            fields |= {"tokens": 4 * length, "batch": [4, length], "resting_bytes": resting_bytes}
            fields |= {"peaks": {"forward": peak - MIB, "backward": peak}, "reserved_bytes": peak + GIB}
            self.write("step", **fields | changes)
        return self

    def interlude(self, phase, **changes):
        fields = {"step": self.step, "phase": phase, "seconds": 2.0, "peak_bytes": 12 * GIB, "batch": [8, 512]}
        return self.write("interlude", **fields | changes)

    def settings(self, config, **fit):
        fields = {"model_name": "org/model", "model_config": config, "is_tiled": False, "output_folder": "/out"}
        return self.write("settings", fit=fit, **fields)

    def runs_out(self, phase="forward", batch=(4, 512), message=None):
        held = {"weights": 2 * GIB, "gradients": 0, "optimizer": 4 * GIB, "other": 17 * GIB}
        return self.fails("OutOfMemoryError", phase, batch=batch, is_out_of_memory=True, message=message, held=held)

    def fails(self, exception, phase="forward", **changes):
        fields = {"time": self.time + 0.5, "step": self._step_in(phase), "phase": phase, "batch": [4, 512], "held": {}}
        fields |= {"exception": exception, "is_out_of_memory": False, "message": None, "location": "train.py:40"}
        return self.write("failure", **fields | changes)

    def ends(self, reason="finished"):
        return self.write("end", time=self.time + 1, reason=reason)

    def _step_in(self, phase):
        return self.step + (phase in ("forward", "backward", "optimizer"))


def explained(path, workspace=None, quick=True, **options):
    """Return a recording's explanation, and the batches of steps that came before it."""
    *events, ending = events_of(Explain(str(path), quick=quick, **options), workspace)
    assert isinstance(ending, Done), ending
    return ending.result, [event.steps for event in events if isinstance(event, StepsRead)]


def findings_of(path, **options):
    return explained(path, **options)[0].findings


def codes_of(path, **options):
    return [(finding.severity, finding.code) for finding in findings_of(path, **options)]
