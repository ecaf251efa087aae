"""Writes CUDA memory snapshots in torch's format, from requests served by the model of its allocator."""

import pickle
import random

from weighbridge.engine.memory.allocator import CachingAllocator

MIB = 1 << 20
TORCH = "/env/lib/python3.12/site-packages/torch"


def frame(file, line, name):
    return {"filename": file, "line": line, "name": name}


_INNER = [
    frame("??", 0, "c10::cuda::CUDACachingAllocator::malloc"),
    frame(f"{TORCH}/nn/modules/linear.py", 9, "forward"),
]


def stack(line):
    return [*_INNER, frame("/home/ada/train.py", line, "step"), frame("/home/ada/train.py", 999, "<module>")]


class Gpu:
    """Records the events of one device. `allocator` knows its true peaks."""

    def __init__(self, index=0, *, expandable=False):
        self.index, self.expandable = index, expandable
        self.allocator = CachingAllocator(expandable=expandable)
        self.events, self.live, self.segments = [], {}, {}

    def record(self, action, **fields):
        self.events.append({"action": action, "stream": 0, "time_us": 10**15 + 1000 * len(self.events), **fields})

    def allocate(self, size, frames=(), stream=0):
        before = self.allocator.reserved_bytes
        block = self.allocator.allocate(size, stream)
        if grown := self.allocator.reserved_bytes - before:
            self.segments[block.address] = self.segments.get(block.address, 0) + grown
            self.record("segment_map" if self.expandable else "segment_alloc", addr=block.address, size=grown)
        self.live[block.address] = (block, size, list(frames))
        self.record("alloc", addr=block.address, size=size, stream=stream, frames=list(frames))
        return block.address

    def free(self, address):
        block, size, frames = self.live.pop(address)
        self.allocator.free(block)
        for action in ("free_requested", "free_completed"):
            self.record(action, addr=address, size=size, frames=list(frames))

    def churn(self, count, seed=0, streams=1, stack_of=stack, max_live=60):
        """Make and free `count` blocks of mixed sizes."""
        rng, held = random.Random(seed), []
        for _ in range(count):
            size = rng.randint(1, rng.choice((MIB, 12 * MIB, 60 * MIB)))
            held.append(self.allocate(size, stack_of(rng.randint(1, 50)), rng.randrange(streams)))
            while len(held) > rng.randint(max_live // 2, max_live):
                self.free(held.pop(rng.randrange(len(held))))
        return self

    def final_segments(self):
        """List the segments with their blocks in use. The pages of expandable segments are listed as one."""
        extents = {0: self.allocator.reserved_bytes} if self.expandable else self.segments
        return [
            {
                "device": self.index,
                "address": start,
                "total_size": size,
                "is_expandable": self.expandable,
                "blocks": [
                    {"address": at, "size": block.size_bytes, "requested_size": asked, "frames": frames}
                    | {"state": "active_allocated"}
                    for at, (block, asked, frames) in sorted(self.live.items())
                    if self.expandable or start <= at < start + size
                ],
            }
            for start, size in extents.items()
        ]


def snapshot_of(*gpus):
    traces = {gpu.index: gpu.events for gpu in gpus}
    return {
        "segments": [segment for gpu in gpus for segment in gpu.final_segments()],
        "device_traces": [traces.get(index, []) for index in range(max(traces) + 1)],
    }


def write_pickle(path, value, protocol=4):
    with path.open("wb") as file:
        pickle.dump(value, file, protocol)
    return path
