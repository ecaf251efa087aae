"""Plans every decoder-only language model that transformers builds, and prints the cause of each refusal."""

import argparse
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import transformers

from support.architectures import COMPLETIONS, config_of, model_types
from support.jobs import events_of
from support.steps import METHODS
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done
from weighbridge.engine.api.requests import Fit
from weighbridge.engine.training.step.models import max_positions

_TOKENS = 1024


def architectures(scratch, options):
    """Plan each model type for an A100, from its default config. Return whether any ended in an internal error."""
    method = getattr(options, "method", "full")
    settings = METHODS[method] | {"checkpointing": method != "full", "card": "A100-80GB", "dtype": "bfloat16"}
    outcomes, seconds = {}, {}
    print("\n| Model type | Outcome | Cause |\n|---|---|---|")
    for kind in getattr(options, "types", None) or model_types():
        start = time.process_time()
        outcomes[kind], cause = _plan(kind, scratch / kind, settings)
        seconds[kind] = time.process_time() - start
        if cause:
            print(f"| {kind} | {outcomes[kind]} | {cause} |", flush=True)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes.values()).most_common())
    print(f"\nOf {len(outcomes)} model types in transformers {transformers.__version__}, {method} training: {counts}.")
    completed = [kind for kind in outcomes if kind in COMPLETIONS]
    print(
        f"transformers cannot run its own defaults for {len(completed)}, which were completed: {', '.join(completed)}."
    )
    slowest = ", ".join(f"{kind} {seconds[kind]:.1f} s" for kind in sorted(seconds, key=seconds.get, reverse=True)[:5])
    print(f"The slowest: {slowest}.")
    return "failed" in outcomes.values()


def _plan(kind, folder, settings):
    """Return the outcome, and its cause unless there is a plan."""
    config = config_of(kind)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    ending = events_of(Fit(str(folder), _TOKENS, quick=True, **settings))[-1]
    if not isinstance(ending, Done) and "positions, so" in ending.finding.message:
        ending = events_of(Fit(str(folder), max_positions(config), quick=True, **settings))[-1]
    if isinstance(ending, Done):
        return "planned", None
    return "failed" if ending.finding.code == Code.INTERNAL_ERROR else "refused", ending.finding.message


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="The model types to plan. By default, all.")
    parser.add_argument("--method", choices=METHODS, default="full", help="LoRA is planned with checkpointing.")
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        raise SystemExit(architectures(Path(scratch), parser.parse_args()))
