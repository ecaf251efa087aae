"""The time and the memory that a large dataset and a long recording take. Run it with `make bench-inputs`."""

import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from commands import WEIGHBRIDGE, peak_bytes, processor

from support.real import SMOLLM2
from support.written_runs import write_run

CHATS, STEPS = 100_000, 1_000_000


def write_chats(path, count):
    """Write chats of two turns, whose words are drawn from the README."""
    chance, words = random.Random(0), (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8").split()
    with path.open("w", encoding="utf-8") as file:
        for _ in range(count):
            texts = (" ".join(chance.choices(words, k=chance.randrange(10, 100))) for _ in range(2))
            turns = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), texts, strict=True)]
            print(json.dumps({"messages": turns}), file=file)
    return path


def report(title, path, *words):
    size = sum(each.stat().st_size for each in (path.iterdir() if path.is_dir() else [path]))
    start = time.perf_counter()
    peak = peak_bytes([*WEIGHBRIDGE, *words, path])
    print(f"| {title}, {size / 1e6:,.0f} MB | {time.perf_counter() - start:.1f} s | {peak / 1e6:,.0f} MB |", flush=True)


def main():
    print(f"{processor()}\n\n| Input | Time | Memory |\n|---|--:|--:|")
    fit = ("fit", SMOLLM2, "--tokens", "1024", "--lora-rank", "16", "--trainer", "sft", "--card", "4090", "--data")
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (write_chats(Path(scratch, f"{count}.jsonl"), count) for count in (100, CHATS))
        subprocess.run([*WEIGHBRIDGE, *fit, few], check=True, capture_output=True)  # This downloads the tokenizer.
        report("`fit --data`, 100 chats", few, *fit)
        report(f"`fit --data`, {CHATS:,} chats", many, *fit)
        report(f"`explain`, {STEPS:,} steps", write_run(Path(scratch, "recording"), STEPS), "explain")


if __name__ == "__main__":
    main()
