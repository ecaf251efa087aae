"""Benchmarks our kernels against other libraries', forward and backward, interleaved. Run it with `make bench`."""

import argparse
import json
import statistics
import sys
import time
import traceback
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from entrants import LIMIT, OURS, loss_work, mlp_work

from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak

# Tokens, then the layer's two widths. Those for a GPU are Llama 3 8B's.
SHAPES = {
    "cpu": {mlp_work: (8192, 1024, 4096), loss_work: (4096, 576, 49152)},
    "cuda": {mlp_work: (32768, 4096, 14336), loss_work: (16384, 4096, 128256)},
}
CASES = {
    f"{kernel}-{weights}-{dtype}".lower(): (make, weights, getattr(torch, dtype))
    for dtype in ("bfloat16", "float32")
    for kernel, make in (("mlp", mlp_work), ("loss", loss_work))
    for weights in ("frozen", "trained", *(("LoRA", "QLoRA") if (kernel, dtype) == ("mlp", "bfloat16") else ()))
}


@dataclass
class Row:
    name: str
    tiling: bool
    peak_bytes: int
    reserved_bytes: int | None
    gradient_error: float | None
    seconds: float = 0.0
    spread: float = 0.0


def first_pass(work, name, exact, device):
    """Run an entrant once, and return a row with its peak memory and the worst relative error of any gradient."""
    if device.type == "cuda":  # Compilation and autotuning take memory of their own.
        devices.release_unused_memory()  # So that the reserved peak is this entrant's own.
        time_entrant(work, name, device)
    with track_peak(device) as reading:
        work.entrants[name]()
    pairs = zip(work.leaves, exact, strict=True)
    errors = [float((leaf.grad - want).norm() / want.norm()) for leaf, want in pairs if leaf.grad is not None]
    return Row(name, name in work.tiling, reading.peak_bytes, reading.reserved_bytes, max(errors, default=None))


def time_entrant(work, name, device):
    devices.synchronize(device)
    start = time.perf_counter()
    work.entrants[name]()
    devices.synchronize(device)
    seconds = time.perf_counter() - start
    clear_gradients(work)
    return seconds


def clear_gradients(work):
    for leaf in work.leaves:
        leaf.grad = None


def measure(work, device, rounds):
    """Return a row for each entrant that can run, timed over interleaved rounds."""
    exact, rows = work.exact(), []
    for name in work.entrants:
        try:
            rows.append(first_pass(work, name, exact, device))
        except Exception as error:
            if name == OURS:
                raise
            print(f"{name} could not run: {str(error).strip().splitlines()[0]}")
        clear_gradients(work)
    timings = [[time_entrant(work, row.name, device) for row in rows] for _ in range(rounds)]
    for row, own in zip(rows, zip(*timings, strict=True), strict=True):
        row.seconds = statistics.median(own)
        row.spread = (max(own) - min(own)) / row.seconds / 2
    return rows


def report(title, rows):
    has_reserved = rows[0].reserved_bytes is not None
    headers = ["Entrant", "Seconds", "Spread", "Peak, MiB", "Gradient error", *["Reserved, MiB"] * has_reserved]
    print(f"\n### {title}\n\n| {' | '.join(headers)} |\n|---|{'--:|' * (len(headers) - 1)}")
    for row in rows:
        figures = "| |" if row.name == LIMIT else f"{row.peak_bytes / 2**20:,.0f} | {row.gradient_error:.1e} |"
        if has_reserved:
            figures += " |" if row.name == LIMIT else f" {row.reserved_bytes / 2**20:,.0f} |"
        print(f"| {row.name} | {row.seconds:.3g} | ±{row.spread:.0%} | {figures}")
    if peers := [row for row in rows if row.tiling]:
        speed = min(peer.seconds for peer in peers) / rows[0].seconds
        memory = rows[0].peak_bytes / min(peer.peak_bytes for peer in peers)
        print(f"\nAgainst the best tiling peer in each column: {speed:.2f}× the speed, {memory:.2f}× the memory.")


def run_case(make, weights, dtype, options):
    work = make(weights, dtype, options.device, *(size // options.shrink for size in SHAPES[options.device][make]))
    for name in work.absent - work.entrants.keys():
        print(f"{name} is not installed.")
    title = f"{work.title}, {str(dtype).removeprefix('torch.')}"
    return title, measure(work, torch.device(options.device), options.rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"Parts of names among {', '.join(CASES)}. By default, all.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", choices=SHAPES, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--shrink", type=int, default=1, help="Divide the tokens and the widths by this.")
    parser.add_argument("--json", type=Path, help="Save the figures here too.")
    options = parser.parse_args()

    machine = f"{devices.choose(options.device).name}, {torch.get_num_threads()} threads, torch {torch.__version__}"
    print(machine)
    results, failed = {}, False
    for case, (make, weights, dtype) in CASES.items():
        if options.cases and not any(part in case for part in options.cases):
            continue
        torch.manual_seed(0)
        try:
            title, rows = run_case(make, weights, dtype, options)
        except ImportError as error:
            print(f"\nSkipped {case}: it needs {error.name}, which is not installed.")
            continue
        except Exception:
            print(f"\nFailed {case}:\n{traceback.format_exc()}")
            failed = True
            continue
        report(title, rows)
        results[title] = [asdict(row) for row in rows]
        if options.json:
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps({"machine": machine, "results": results}, indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
