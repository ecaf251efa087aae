"""Predicted against measured memory for real runs of Trainer, SFTTrainer and DPOTrainer. fit.py calls this."""

import itertools
from importlib.util import find_spec

from support.jobs import result_of
from support.steps import METHODS, save_small
from weighbridge.engine.api.requests import Measure

TRAINERS = {"transformers": "Trainer", "sft": "SFTTrainer", "dpo": "DPOTrainer"}
VOCABULARIES = (3000, 40_000)
"""One on each side of TRL's tile of 32,768 words."""


def cases():
    """Yield each trainer and method, stock and tiled. Between them they meet both precisions and both vocabularies."""
    grid = itertools.product(enumerate(TRAINERS), enumerate(("full", "LoRA", "QLoRA")), (False, True))
    for (row, trainer), (column, method), tiled in grid:
        yield trainer, method, tiled, (row + column + tiled) % 2 == 1, VOCABULARIES[(column + tiled) % 2]


def trainers(scratch, options):
    """Every run accumulates over two batches and evaluates in batches of two. The tiled ones use checkpointing."""
    paths = {
        words: save_small(scratch / f"{words}-words", "qwen3", vocab_size=words, num_hidden_layers=3)
        for words in VOCABULARIES
    }
    print("\n| Trainer | Training | Precision | Vocabulary | Model ", end="")
    print("| Training: predicted, MiB | Measured | Error | Evaluation: predicted, MiB | Measured | Error |")
    print("|---|---|---|--:|---|--:|--:|--:|--:|--:|--:|")
    for trainer, method, tiled, is_mixed, words in cases():
        needed = {"trl": trainer != "transformers", "bitsandbytes": method == "QLoRA"}
        if missing := [name for name, is_needed in needed.items() if is_needed and not find_spec(name)]:
            print(f"| {TRAINERS[trainer]} | {method} | Skipped: {missing[0]} is not installed |")
            continue
        precision = {"dtype": "bfloat16", "autocast": True} if is_mixed else {"dtype": "float32"}
        settings = METHODS[method] | precision | {"float32_weights": is_mixed and method == "full"}
        settings |= {"trainer": trainer, "accumulation": 2, "eval_batch": 2, "tiled": tiled, "checkpointing": tiled}
        measured = result_of(Measure(str(paths[words]), 100, device=options.device, **settings))
        cells = [TRAINERS[trainer], method, "bf16 autocast" if is_mixed else "float32", f"{words:,}"]
        cells.append("tiled" if tiled else "stock")
        for name in ("total_bytes", "evaluation_bytes"):
            predicted, real = getattr(measured.predicted, name), getattr(measured, name)
            cells += [f"{predicted / 2**20:.1f}", f"{real / 2**20:.1f}", f"{predicted / real - 1:+z.1%}"]
        print(f"| {' | '.join(cells)} |", flush=True)
