"""Predicted against measured memory over a grid, the time to plan a 70B model, and what `patch` saves on SmolLM2."""

import argparse
import itertools
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from commands import processor

from support.jobs import result_of
from support.real import SMOLLM2, smollm2
from support.steps import LLAMA_70B, METHODS, save_small
from weighbridge.engine.kernels.precision import cpu_prefers_float32
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.requests import Fit, Measure, Step
from weighbridge.engine.training import recipe


def errors_of(step):
    measured = result_of(step)
    return [getattr(measured.predicted, name) / getattr(measured, name) - 1 for name in ("step_bytes", "total_bytes")]


def grid(scratch, device, chosen):
    """Without instructions for it, SmolLM2's stock step in bfloat16 takes a quarter of an hour."""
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


def planning(scratch, *_):
    transformers.LlamaConfig(**LLAMA_70B).save_pretrained(scratch / "70B")
    request = Fit(
        str(scratch / "70B"), 8192, dtype="bfloat16", device="cuda", checkpointing=True, budget_bytes=80 << 30
    )
    result_of(replace(request, lora_rank=8, four_bit=True))  # Warms the worker, with a model that is not used again.
    for method, settings in {"QLoRA": METHODS["QLoRA"], "full, FSDP on 16": {"gpus": 16, "sharding": "fsdp"}}.items():
        start = time.perf_counter()
        plan = result_of(replace(request, **settings))
        print(
            f"planning 70B, {method}: {time.perf_counter() - start:.1f} s; longest {plan.tiled.longest_tokens:,} tokens"
        )


def saving(_, device, __):
    """One pass each, after a short one to warm up: without bfloat16 instructions, it takes a quarter of an hour."""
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
        print(f"SmolLM2, {name}: {sizes}; {seconds:.1f} s; loss {loss:.4f}", flush=True)
    print(
        "{:.1f}× less memory, {:.2f}× the speed".format(*(stock / tiled for stock, tiled in zip(*figures, strict=True)))
    )


if __name__ == "__main__":
    parts = {"planning": planning, "grid": grid, "saving": saving}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"Among {', '.join(parts)}. By default, all.")
    parser.add_argument("--models", nargs="*", help="For the grid: qwen3, gemma2, SmolLM2.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    print(f"{processor()}, on {options.device}")
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts or parts:
            parts[part](Path(scratch), options.device, options.models)
