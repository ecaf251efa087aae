"""Run the self-test, the GPU tests, and the kernel, step and fit benchmarks in under 8 minutes. See docs/gpu.md."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import gpu_host

TOTAL_SECONDS = 465
SHARES = {"selftest": 100, "tests": 150, "kernels": 100, "steps": 50, "fit": 90}
"""Each part's relative share of the time. Time that a part leaves unused goes to the parts after it."""
_GRACE_SECONDS, _PROBE_SECONDS = 5, 60
_PROBE = "import torch; print(torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0)"
_REHEARSAL_SHRINK = 16


class Part(NamedTuple):
    """One part of the report: a command, and its relative share of the time."""

    name: str
    command: Sequence[str]
    share: float


class Outcome(NamedTuple):
    """How one part ended, and how long it took."""

    name: str
    result: str
    seconds: float


def commands(out: Path, *, rehearse: bool, shrink: int) -> dict[str, list[str]]:
    """Return each part's arguments to Python. `shrink` divides the benchmarks' sizes."""
    device = "cpu" if rehearse else "cuda"
    sized = [f"--device={device}", f"--shrink={shrink}"]
    tests = ["-m", "pytest", "tests/engine", "-p", "support.bare_host", "-p", "no:cacheprovider", "-v", "--tb=short"]
    tests += ["--continue-on-collection-errors", "--durations=10", "-W", "ignore::pytest.PytestConfigWarning"]
    tests += ["--rehearse", "-m", "not hub and not slow"] if rehearse else ["-m", "gpu and not hub and not slow"]
    if find_spec("xdist") and (workers := min(4, (os.cpu_count() or 1) // 2)) > 1:
        tests += ["-p", "xdist.plugin", f"--numprocesses={workers}", "--dist=worksteal"]
    return {
        "selftest": ["scripts/gpu_selftest.py", device, str(out / "selftest.json")],
        "tests": tests,
        "kernels": ["tests/benchmarks/peers.py", *sized, f"--json={out / 'kernels.json'}"],
        "steps": ["tests/benchmarks/steps.py", "speed", "token", "experts", "window", "evaluation", *sized],
        "fit": ["tests/benchmarks/fit.py", "large", "planning", *sized],
    }


def run_parts(parts: Sequence[Part], out: Path, environment: dict[str, str], deadline: float) -> Iterator[Outcome]:
    """Run each part within its share of the time that is left. `deadline` is on `time.monotonic`."""
    for number, part in enumerate(parts):
        start = time.monotonic()
        limit_seconds = (deadline - start) * part.share / sum(each.share for each in parts[number:]) - _GRACE_SECONDS
        result = _run(part.command, out / f"{part.name}.log", environment, limit_seconds)
        yield Outcome(part.name, result, time.monotonic() - start)


def _run(command: Sequence[str], log: Path, environment: dict[str, str], limit_seconds: float) -> str:
    with log.open("wb") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(command, cwd=gpu_host.ROOT, env=environment, start_new_session=True, **streams)
    try:
        status = process.wait(limit_seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # On an interrupt, pytest still prints the failures so far.
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):  # Nothing that it started may keep the GPU busy during the next part.
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return f"failed, with exit status {status}" if status else "passed"


def summary(out: Path, notes: Sequence[str], outcomes: Sequence[Outcome]) -> str:
    """Return the text of summary.md: the notes, a table of outcomes, and each part's log."""
    lines = ["# GPU report", "", *(f"- {note}" for note in notes), "", "| Part | Result | Seconds |", "|---|---|--:|"]
    lines += [f"| {each.name} | {each.result} | {each.seconds:.0f} |" for each in outcomes]
    for each in outcomes:
        log = (out / f"{each.name}.log").read_text(encoding="utf-8", errors="replace")
        if each.name == "tests":  # Keep pytest's own summary, or else its last lines.
            _, found, listed = log.rpartition("short test summary info")
            log = "\n".join(["```", *(listed.splitlines()[1:] if found else log.splitlines()[-3:]), "```"])
        lines += ["", f"## {each.name}", "", log.strip()]
    return "\n".join(lines) + "\n"


def _shrink_for_the_gpu() -> int:
    """Return the divisor that makes the benchmarks fit this GPU. At full size they need about 40 GiB."""
    try:
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE], capture_output=True, text=True, timeout=_PROBE_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        sys.exit(f"torch did not start within {_PROBE_SECONDS} s. Check the driver with nvidia-smi, and try again.")
    if probe.returncode or not (memory_bytes := int(probe.stdout.split()[-1])):
        sys.exit(f"{probe.stderr}torch finds no CUDA device. Use a Python that has one, or add --rehearse for the CPU.")
    return 1 if memory_bytes > 44 << 30 else 2 if memory_bytes > 11 << 30 else 4


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("out", nargs="?", type=Path, metavar="OUT", help="A new or empty folder for the results.")
    action.add_argument("--download", metavar="PYTHON", help="Only download wheels, for a Python such as 3.12.")
    parser.add_argument("--rehearse", action="store_true", help="Run a small version of every part on the CPU.")
    parser.add_argument("--parts", nargs="+", choices=SHARES, default=list(SHARES), help="By default, all.")
    parser.add_argument("--seconds", type=float, default=TOTAL_SECONDS, help="The time for all the parts together.")
    parser.add_argument("--wheels", type=Path, default=gpu_host.WHEELS, help="The folder to take wheels from.")
    return parser.parse_args()


def main() -> int:
    options = _parse_arguments()
    if options.download:
        return gpu_host.download_wheels(options.download)
    deadline, out = time.monotonic() + options.seconds, options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        sys.exit(f"{out} is not empty. Name a new folder for the results.")
    shrink = _REHEARSAL_SHRINK if options.rehearse else _shrink_for_the_gpu()
    arguments = commands(out, rehearse=options.rehearse, shrink=shrink)
    parts = [Part(name, [sys.executable, *arguments[name]], SHARES[name]) for name in dict.fromkeys(options.parts)]
    outcomes = []
    with tempfile.TemporaryDirectory() as site:
        notes = gpu_host.prepare(Path(site), options.wheels)
        if options.rehearse:
            notes.insert(0, "This is a rehearsal on the CPU, at small sizes. No GPU was tested.")
        print(*notes, sep="\n", flush=True)
        for outcome in run_parts(parts, out, gpu_host.environment(Path(site)), deadline):
            print(f"{outcome.name}: {outcome.result} ({outcome.seconds:.0f} s)", flush=True)
            outcomes.append(outcome)
            (out / "summary.md").write_text(summary(out, notes, outcomes), encoding="utf-8")
    print(f"The results are in {out}. Start with summary.md.")
    return int(any(each.result != "passed" for each in outcomes))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running part is ended too.
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"The report could not be made: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
