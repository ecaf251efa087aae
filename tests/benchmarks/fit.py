"""`fit` against published and real runs, the time that it takes, and what `patch` saves on SmolLM2."""

import argparse
import gc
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
from fit_architectures import architectures
from fit_published import published
from fit_trainers import trainers

from support.jobs import result_of, returned
from support.real import SMOLLM2, smollm2
from support.steps import LLAMA_8B, LLAMA_70B, METHODS, save_small
from weighbridge.engine import jobs
from weighbridge.engine.api.events import Done, VerdictReached
from weighbridge.engine.api.requests import Fit, Measure
from weighbridge.engine.jobs.workspace import Workspace
from weighbridge.engine.kernels.common.precision import cpu_prefers_float32
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.selftest import checks, models, predictions
from weighbridge.engine.training.run import Run
from weighbridge.engine.training.step import recipe


def errors_of(step):
    measured = result_of(step)
    return [getattr(measured.predicted, name) / getattr(measured, name) - 1 for name in ("step_bytes", "total_bytes")]


def smollm2_dtype(device):
    """Without instructions for it, SmolLM2's stock step in bfloat16 takes a quarter of an hour."""
    return "float32" if device == "cpu" and cpu_prefers_float32(torch.bfloat16) else "bfloat16"


def grid(scratch, options):
    device, chosen = options.device, options.models
    subjects = {name: (save_small(scratch, name), "bfloat16", (96, 192, 384)) for name in ("qwen3", "gemma2")}
    subjects["SmolLM2"] = (SMOLLM2, smollm2_dtype(device), (48, 96, 192))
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
    """Time a warm engine on models that it has not seen: to the verdict, and to the end of the searches."""
    settings = {"dtype": "bfloat16", "checkpointing": True, "trainer": "sft", "autocast": True, "eval_batch": 1}
    lora = METHODS["QLoRA" if find_spec("bitsandbytes") else "LoRA"]
    cases = {
        "warming up": (LLAMA_8B | {"num_hidden_layers": 2, "hidden_size": 1024}, {"quick": True, **lora}),
        "8B on a 4090": (LLAMA_8B, {"card": "4090", **lora}),
        "70B on an H100": (LLAMA_70B, {"card": "H100", **lora}),
        "70B, fully trained with FSDP on 32 H100s": (LLAMA_70B, {"card": "H100", "gpus": 32, "sharding": "fsdp"}),
    }
    print()
    for name, (shapes, own) in cases.items():
        transformers.LlamaConfig(**shapes).save_pretrained(scratch / name)
        gc.freeze()  # As the worker does after its imports.
        start, seconds = time.perf_counter(), {}
        for event in jobs.run(Fit(str(scratch / name), 8192, **settings | own), Workspace()):
            seconds[type(event)] = time.perf_counter() - start
        if VerdictReached in seconds:
            print(f"Planning {name}: the verdict in {seconds[VerdictReached]:.1f} s, and all in {seconds[Done]:.1f} s")
    gc.unfreeze()


def saving(_, options):
    """One pass each, after a short one to warm up."""
    device, dtype = options.device, smollm2_dtype(options.device)
    settings = {"dtype": dtype, "lora_rank": 16, "checkpointing": True, "device": device}
    step, figures = Run(SMOLLM2, 1500, **settings), []
    plan = result_of(Fit(SMOLLM2, 1500, quick=True, **settings))
    model = recipe.with_lora(smollm2(dtype=dtype).to(device), step)

    def forward_and_backward(ids):
        loss = recipe.forward(model, recipe.batch_of(ids, step), step).loss
        loss.backward()
        return float(loss.detach())

    ids = torch.randint(model.config.vocab_size, (1, step.tokens), device=device)
    for name, predicted in (("stock", plan.stock), ("tiled", plan.tiled)):
        recipe.set_up(model, replace(step, tiled=name == "tiled"))
        forward_and_backward(ids[:, :4])
        model.zero_grad()
        with track_peak(ids.device) as reading:
            start = time.perf_counter()
            loss = forward_and_backward(ids)
            seconds = time.perf_counter() - start
        figures.append((reading.peak_bytes, seconds))
        sizes = f"{reading.peak_bytes / 2**20:.0f} MiB, predicted {predicted.step_bytes / 2**20:.0f}"
        if reading.reserved_bytes:
            sizes += f", reserved {reading.reserved_bytes / 2**20:.0f}"
        print(f"SmolLM2, {dtype}, {name}: {sizes}; {seconds:.1f} s; loss {loss:.4f}", flush=True)
    print(
        "{:.1f}× less memory, {:.2f}× the speed".format(*(stock / tiled for stock, tiled in zip(*figures, strict=True)))
    )


if __name__ == "__main__":
    parts = {
        "planning": planning,
        "published": published,
        "trainers": trainers,
        "architectures": architectures,
        "grid": grid,
        "saving": saving,
        "large": large,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"Among {', '.join(parts)}. By default, all but large and architectures."
    )
    parser.add_argument("--shrink", type=int, default=1, help="For large: divide its sizes by this, 16 at most.")
    parser.add_argument("--models", nargs="*", help="For the grid: qwen3, gemma2, SmolLM2.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    gc.set_threshold(50_000)  # As in the worker.
    transformers.logging.disable_progress_bar()
    print(f"{processor()}, on {options.device}")
    with tempfile.TemporaryDirectory() as scratch:
        failures = [
            parts[part](Path(scratch), options)
            for part in options.parts or ("planning", "published", "trainers", "grid", "saving")
        ]
    sys.exit(int(any(failures)))
