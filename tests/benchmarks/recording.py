"""What recording adds to a training step. A plain process and a recorded one take turns, one step at a time."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from commands import WEIGHBRIDGE, processor

TARGET = 0.02
WARM_UP_STEPS = 20


def llama(device):
    """A Llama of 4 layers and 3.4 million parameters, on 512 tokens for a CPU and 16,384 for a GPU."""
    import torch

    from support.models import tiny_lm

    model = tiny_lm(hidden_size=256, intermediate_size=688, num_hidden_layers=4, vocab_size=2048).to(device)
    ids = torch.randint(2048, (4, 128) if device == "cpu" else (32, 512), device=device)
    return model, lambda: model(input_ids=ids, labels=ids).loss


def one_weight(device):
    """A step with no arithmetic to speak of, which shows the recorder's fixed cost."""
    import torch

    model, inputs = torch.nn.Linear(1, 1, bias=False, device=device), torch.ones(1, 1, device=device)
    return model, lambda: model(inputs).sum()


CASES = {"llama": (llama, 1), "one_weight": (one_weight, 50)}
"""Each workload, and its steps in one turn."""


def serve(case, device):
    """For each line of input, take a turn and print the seconds of one step."""
    import torch

    build, steps = CASES[case]
    model, loss = build(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    for _ in sys.stdin:
        start = time.perf_counter()
        for _ in range(steps):
            loss().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        if device != "cpu":
            torch.accelerator.synchronize()
        print((time.perf_counter() - start) / steps, flush=True)


def turn(child):
    """Let one child run while the other is suspended, so that its threads cost its rival nothing."""
    process = psutil.Process(child.pid)
    process.resume()
    print(file=child.stdin, flush=True)
    seconds = float(child.stdout.readline())
    process.suspend()
    return seconds


def paired_seconds(case, device, rounds):
    """Return (plain, recorded) seconds for each round, from a fresh pair of processes."""
    plain = [sys.executable, __file__, "--serve", case, "--device", device]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        children = []
        for command in (plain, [*WEIGHBRIDGE, "record", "--out", folder, "--", *plain]):
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        pairs = []
        for index in range(WARM_UP_STEPS + rounds):
            order = 1 if index % 2 else -1
            pairs.append([turn(child) for child in children[::order]][::order])
        (stream,) = Path(folder).iterdir()
        assert stream.read_text().count('"type":"step"') >= rounds, "the recorder stopped early"
    return pairs[WARM_UP_STEPS:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=9, help="pairs of processes, since no two run quite alike")
    parser.add_argument("--serve", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve(options.serve, options.device)
    print(f"{processor()}; device {options.device}; {options.pairs} pairs of processes, {options.rounds} rounds each")
    runs = [paired_seconds("llama", options.device, options.rounds) for _ in range(options.pairs)]
    overheads = [statistics.median(recorded / plain - 1 for plain, recorded in run) for run in runs]
    step = statistics.median(plain for run in runs for plain, _ in run)
    overhead, each = statistics.median(overheads), ", ".join(f"{value:+.2%}" for value in overheads)
    print(f"Llama step of {step * 1e3:.0f} ms: {overhead:+.2%} ({each}); the target is {TARGET:.0%}")
    pairs = paired_seconds("one_weight", options.device, options.rounds)
    print(f"Fixed cost: {statistics.median(recorded - plain for plain, recorded in pairs) * 1e6:.0f} µs a step")
    return int(overhead > TARGET)


if __name__ == "__main__":
    sys.exit(main())
