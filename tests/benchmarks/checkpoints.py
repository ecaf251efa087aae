"""The speed of `check` and of opening a GGUF against their peers, and the commands' memory."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np
import torch
from commands import WEIGHBRIDGE, interleaved, peak_bytes, processor
from safetensors.torch import save_file

from support.jobs import opened
from support.llamas import write_gguf

TENSOR_SHAPE, SHARD_TENSORS = (8192, 4096), 8  # 64 MiB each, in shards of 512 MiB.
LOOP = """
import pathlib, sys, torch, safetensors.torch
for path in pathlib.Path(sys.argv[1]).iterdir():
    assert all(torch.isfinite(tensor).all() for tensor in safetensors.torch.load_file(path).values())
"""


def write_shards(folder, gibibytes):
    folder.mkdir()
    values, count = [torch.randn(TENSOR_SHAPE).bfloat16() for _ in range(SHARD_TENSORS)], 2 * gibibytes
    for shard in range(count):
        tensors = {f"layers.{shard}.{number}.weight": tensor for number, tensor in enumerate(values)}
        save_file(tensors, folder / f"model-{shard + 1:05}-of-{count:05}.safetensors")
    return folder


def check_speed(scratch):
    folder = write_shards(scratch / "speed", 4)
    commands = ([*WEIGHBRIDGE, "check", folder], [sys.executable, "-c", LOOP, folder])
    ours, loop = interleaved(
        [lambda c=command: subprocess.run(c, check=True, capture_output=True) for command in commands], 5
    )
    print(f"check on 4 GiB: {ours:.2f} s; load_file and isfinite: {loop:.2f} s; {loop / ours:.1f}×")
    shutil.rmtree(folder)


def gguf_speed(scratch):
    def describe(writer):
        writer.add_token_list([f"token{number}" for number in range(128_256)])
        writer.add_token_types([1] * 128_256)
        writer.add_token_merges([f"to{number} ken" for number in range(280_000)])

    (path,) = write_gguf(
        scratch / "vocabulary.gguf", {f"w{n}": np.ones(32, "f4") for n in range(291)}, describe=describe
    )
    ours, reader = interleaved([lambda: opened(path), lambda: gguf.GGUFReader(path)], 3)
    print(f"opening a GGUF of 128k tokens: {ours:.3f} s; GGUFReader: {reader:.1f} s; {reader / ours:.0f}×")


def memory(scratch, gibibytes):
    source, target = write_shards(scratch / "memory", gibibytes), scratch / "out"
    for arguments in (["check", source], ["consolidate", source, target, "--dtype", "fp16"], ["diff", source, target]):
        start = time.perf_counter()
        size_bytes = peak_bytes([*WEIGHBRIDGE, *arguments])
        print(f"{arguments[0]} on {gibibytes} GiB: {size_bytes / 1e6:.0f} MB, {time.perf_counter() - start:.1f} s")
    for folder in (source, target):
        shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", type=int, nargs="*", default=[1, 10], help="GiB, for memory. Twice that must be free."
    )
    sizes = parser.parse_args().sizes
    print(processor())
    with tempfile.TemporaryDirectory() as scratch:
        check_speed(Path(scratch))
        gguf_speed(Path(scratch))
        for gibibytes in sizes:
            memory(Path(scratch), gibibytes)


if __name__ == "__main__":
    main()
