"""Writes recordings and checkpoints directly, for tests of what watches a run from outside."""

import json
import os
import socket
import time

import numpy as np
from safetensors.numpy import save_file

from weighbridge.engine.recording.format import FORMAT, VERSION, stream_name

GIB = 1 << 30


def append(folder, records, rank=0):
    with (folder / stream_name(rank, os.getpid())).open("a") as stream:
        stream.writelines(json.dumps(record) + "\n" for record in records)


def step_record(step, backward_bytes=3 * GIB):
    noise = step * 7919 % 101 / 100
    return {
        "type": "step",
        "step": step,
        "time": time.time(),
        "seconds": 0.5 + noise / 20,
        "loss": 1 + 3 / step**0.2 + noise / 5,
        "gradient_norm": 1 + noise,
        "tokens": 1024,
        "batch": [2, 512],
        "peaks": {"forward": int((2 + noise / 4) * GIB), "backward": backward_bytes, "optimizer": GIB},
        "resting_bytes": GIB,
        "reserved_bytes": 4 * GIB,
    }


def end_record(reason="finished"):
    return {"type": "end", "time": time.time(), "reason": reason}


def write_run(folder, steps, *, rank=0, ranks=1, output_folder=None, is_finished=True):
    """Write one rank's stream, as if this process were training. Return the folder."""
    folder.mkdir(exist_ok=True)
    header = {"type": "header", "format": FORMAT, "version": VERSION, "time": time.time(), "rank": rank}
    header |= {"world_size": ranks, "host": socket.gethostname(), "pid": os.getpid(), "script": "t.py", "torch": "2.9"}
    device = {"type": "device", "kind": "cuda", "index": rank, "name": "A GPU", "total_bytes": 24 * GIB}
    settings = {"type": "settings", "model_name": None, "model_config": None, "fit": {}, "is_tiled": False}
    append(folder, [header, device, settings | {"output_folder": output_folder and str(output_folder)}], rank)
    append(folder, map(step_record, range(1, steps + 1)), rank)
    append(folder, [end_record()] * is_finished, rank)
    return folder


def write_checkpoint(output_folder, step, value=1.0, *, is_finished=True):
    """Write a checkpoint whose weights are all `value`, and Trainer's last file if it is finished."""
    (folder := output_folder / f"checkpoint-{step}").mkdir(parents=True, exist_ok=True)
    save_file({"layer.weight": np.full((64, 64), value, np.float32)}, folder / "model.safetensors")
    if is_finished:
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return folder
