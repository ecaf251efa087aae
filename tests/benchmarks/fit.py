"""Predicted against measured memory over a grid, the time to plan a 70B model, and what `patch` saves on SmolLM2."""

import argparse
import itertools
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers
from commands import processor

from support.jobs import result_of, returned
from support.real import SMOLLM2, smollm2
from support.steps import LLAMA_70B, METHODS, save_small
from weighbridge.engine.api.requests import Fit, Measure, Step
from weighbridge.engine.kernels.common.precision import cpu_prefers_float32
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.selftest import checks, models, predictions
from weighbridge.engine.training.step import recipe


def errors_of(step):
    measured = result_of(step)
    return [getattr(measured.predicted, name) / getattr(measured, name) - 1 for name in ("step_bytes", "total_bytes")]


def grid(scratch, options):
    """Without instructions for it, SmolLM2's stock step in bfloat16 takes a quarter of an hour."""
    device, chosen = options.device, options.models
    is_slow = device == "cpu" and cpu_prefers_float32(torch.bfloat16)
    subjects = {name: (save_small(scratch, name), "bfloat16", (96, 192, 384)) for name in ("qwen3", "gemma2")}
    subjects["SmolLM2"] = (SMOLLM2, "float32" if is_slow else "bfloat16", (48, 96, 192))
    print("\n| Model | Training | Step, stock | Step, tiled | Total, stock | Total, tiled |\n|---|---|--:|--:|--:|--:|")
    for (name, (path, dtype, lengths)), (method, settings) in itertools.product(subjects.items(), METHODS.items()):
        if chosen and name not in chosen:
            continue
        worst = []
        for tiled in (False, True):
            step = Measure(str(path), 0, dtype=dtype, device=device, tiled=tiled, **settings)
            cases = itertools.product(lengths, (False, True))
            errors = [errors_of(replace(step, tokens=tokens, checkpointing=on)) for tokens, on in cases]
            worst.append([max(own, key=abs) for own in zip(*errors, strict=True)])
        cells = " | ".join(f"{error:+z.1%}" for pair in zip(*worst, strict=True) for error in pair)
        print(f"| {name}, {dtype} | {method} | {cells} |", flush=True)


def large(_, options):
    """Real steps of a Llama with 1.1B random weights. It needs no download, and is meant for a GPU."""
    shrink, device, failed = options.shrink, torch.device(options.device), False
    config = models.llama_config(
        hidden=2048 // shrink, intermediate=8192 // shrink, layers=max(2, 14 // shrink), vocabulary=128256 // shrink
    )
    print("\n| Training | Tokens | Checkpointing | Tiled | Step, MiB | Total, MiB | Reserved, MiB |")
    print("|---|--:|---|---|--:|--:|--:|")
    lengths = ((2048 // shrink, False), (8192 // shrink, True))
    for (tokens, checkpointing), method, tiled in itertools.product(lengths, models.METHODS, (False, True)):
        settings = models.METHODS[method] | {"checkpointing": checkpointing, "tiled": tiled}
        step = Measure("", tokens, dtype=checks.training_dtype(device), device=options.device, **settings)
        check = checks.Check(
            method, partial(predictions.compare_with_real_step, config, step), models.required_packages(step)
        )
        result = returned(checks.run(check))
        cells = [
            f"{figure.value / 2**20:,.0f}"
            + (f" (predicted {figure.reference / figure.value - 1:+z.1%})" if figure.reference else "")
            for figure in result.figures
        ] or [f"{result.outcome}: {result.reason}"]
        failed |= result.outcome == "failed"
        print(f"| {method} | {tokens:,} | {checkpointing} | {tiled} | {' | '.join(cells)} |", flush=True)
    return failed


def planning(scratch, _):
    transformers.LlamaConfig(**LLAMA_70B).save_pretrained(scratch / "70B")
    request = Fit(
        str(scratch / "70B"), 8192, dtype="bfloat16", device="cuda", checkpointing=True, budget_bytes=80 << 30
    )
    methods = {"QLoRA": METHODS["QLoRA"], "full, FSDP on 16": {"gpus": 16, "sharding": "fsdp"}}
    if not find_spec("bitsandbytes"):
        print("Skipped planning for QLoRA: it needs bitsandbytes, which is not installed.")
        del methods["QLoRA"]
    # Warms the worker, with a model that is not used again.
    result_of(replace(request, lora_rank=8, four_bit="QLoRA" in methods))
    for method, settings in methods.items():
        start = time.perf_counter()
        plan = result_of(replace(request, **settings))
        print(
            f"planning 70B, {method}: {time.perf_counter() - start:.1f} s; longest {plan.tiled.longest_tokens:,} tokens"
        )


def saving(_, options):
    """One pass each, after a short one to warm up: without bfloat16 instructions, it takes a quarter of an hour."""
    device = options.device
    step, figures = Step(SMOLLM2, 1500, dtype="bfloat16", lora_rank=16, checkpointing=True, device=device), []
    plan, model = result_of(Fit(**vars(step))), recipe.with_lora(smollm2().to(device), step)
    ids = torch.randint(model.config.vocab_size, (1, step.tokens), device=device)
    for name, predicted in (("stock", plan.stock), ("tiled", plan.tiled)):
        recipe.set_up(model, checkpointing=True, tiled=name == "tiled")
        recipe.forward_and_backward(model, ids[:, :4], step)
        model.zero_grad()
        with track_peak(ids.device) as reading:
            start = time.perf_counter()
            loss = float(recipe.forward_and_backward(model, ids, step))
            seconds = time.perf_counter() - start
        figures.append((reading.peak_bytes, seconds))
        sizes = f"{reading.peak_bytes / 2**20:.0f} MiB, predicted {predicted.step_bytes / 2**20:.0f}"
        if reading.reserved_bytes:
            sizes += f", reserved {reading.reserved_bytes / 2**20:.0f}"
        print(f"SmolLM2, {name}: {sizes}; {seconds:.1f} s; loss {loss:.4f}", flush=True)
    print(
        "{:.1f}× less memory, {:.2f}× the speed".format(*(stock / tiled for stock, tiled in zip(*figures, strict=True)))
    )


if __name__ == "__main__":
    parts = {"planning": planning, "grid": grid, "saving": saving, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Among {', '.join(parts)}. By default, all but large.")
    parser.add_argument("--shrink", type=int, default=1, help="For large: divide its sizes by this, 16 at most.")
    parser.add_argument("--models", nargs="*", help="For the grid: qwen3, gemma2, SmolLM2.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(f"{processor()}, on {options.device}")
    with tempfile.TemporaryDirectory() as scratch:
        failures = [parts[part](Path(scratch), options) for part in options.parts or ("planning", "grid", "saving")]
    sys.exit(int(any(failures)))
