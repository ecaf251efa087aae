"""The time and the memory that `explain` takes on a generated CUDA memory snapshot."""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from commands import WEIGHBRIDGE, interleaved, peak_bytes, processor

from support.snapshots import TORCH, Gpu, frame, snapshot_of, stack, write_pickle

PICKLE_LOAD = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"


def write_snapshot(path, megabytes, depth):
    """Write about this many megabytes of events with `depth` frames each, and return the device that made them."""
    library = [frame(f"{TORCH}/nn/modules/module.py", line, "_call_impl") for line in range(depth - 4)]
    stacks = {line: library + stack(line) for line in range(51)}

    def run(count):
        return Gpu().churn(count, stack_of=stacks.get, max_live=2000)

    bytes_per_block = len(pickle.dumps(snapshot_of(run(20_000)))) / 20_000
    gpu = run(int(megabytes * 1e6 / bytes_per_block))
    write_pickle(path, snapshot_of(gpu))
    return gpu


def measure(path, megabytes, depth):
    gpu = write_snapshot(path, megabytes, depth)
    command = [*WEIGHBRIDGE, "explain", path, "--json"]
    (device,) = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["devices"]
    assert device["peak_allocated_bytes"] == gpu.allocator.peak_allocated_bytes
    commands = (command, [sys.executable, "-c", PICKLE_LOAD, path])
    ours, bare = interleaved(
        [lambda c=each: subprocess.run(c, check=True, capture_output=True) for each in commands], 3
    )
    print(
        f"{path.stat().st_size / 1e6:.0f} MB, {len(gpu.events):,} events of {depth} frames: explain {ours:.1f} s and "
        f"{peak_bytes(command) / 2**20:,.0f} MiB; pickle.load alone {bare:.1f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    megabytes = parser.parse_args().megabytes
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        for depth in (100, 20):  # With C++ frames, and with Python's alone.
            measure(Path(scratch) / "snapshot.pickle", megabytes, depth)


if __name__ == "__main__":
    main()
