"""Predicts whether each serving runtime loads an adapter, refuses it, or silently ignores part of it."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.adapters import Outcome, RuntimeVerdict
from weighbridge.engine.util.tables import load_table

from .context import REPAIR, AdapterContext
from .runtime_features import REMOVABLE_BY_REPAIR, used_features

_OUTCOME_BY_TABLE_KEY: dict[str, Outcome] = {
    "refuses": "refused",
    "ignores": "changed",
    "unconfirmed": "unconfirmed",
    "flags": "needs-flag",
}
_REPAIRED_WITH_BASE = {"partial-layers", "text-only-paths"}


def obstacles(context: AdapterContext, runtime: str, features: dict[str, str]) -> dict[Outcome, dict[str, str]]:
    """Group the `features` that a runtime does not support out of the box by their outcome, the worst first."""
    support, rank = load_table("runtimes")[runtime], _max_rank(context)
    by_outcome = {
        outcome: {key: features[key] for key in support.get(table_key, ()) if key in features}
        for table_key, outcome in _OUTCOME_BY_TABLE_KEY.items()
    }
    if context.adapter.is_peft_lora and rank > support.get("default_rank", rank):
        by_outcome["refused" if rank > support["ranks"][-1] else "needs-flag"]["rank"] = f"rank {rank}"
    return {outcome: unsupported for outcome, unsupported in by_outcome.items() if unsupported}


def _max_rank(context: AdapterContext) -> int:
    return max((module.stored_rank for module in context.adapter.valid_modules), default=0)


def _serve_command(context: AdapterContext, support: dict[str, Any], features: Iterable[str]) -> str:
    """Return the shell command that starts the server with the flags that these features need."""
    recorded_base = context.adapter.settings.get("base_model_name_or_path", "").lstrip("-")
    flags = dict.fromkeys(support["flags"][feature] for feature in features)
    return " ".join([support["command"], *flags]).format(
        base=shlex.quote(context.base.source.address if context.base else recorded_base or "BASE"),
        named_adapter=shlex.quote(f"adapter={context.adapter.file.parent}"),
        rank=next((rank for rank in support["ranks"] if rank >= _max_rank(context)), None),
    )


def verdicts(context: AdapterContext, *, has_errors: bool) -> tuple[RuntimeVerdict, ...]:
    """Return every runtime's verdict. An adapter that has errors is "faulty" wherever it would otherwise load."""
    features, results = used_features(context), []
    for runtime, support in load_table("runtimes").items():
        by_outcome = obstacles(context, runtime, features)
        outcome: Outcome = next(iter(by_outcome), "loads")
        reasons = tuple(by_outcome.get(outcome, {}).values())
        if has_errors and outcome not in ("refused", "changed"):
            outcome, reasons = "faulty", ()
        command = _serve_command(context, support, by_outcome["needs-flag"]) if "needs-flag" in by_outcome else None
        results.append(RuntimeVerdict(runtime, support["name"], support["version"], outcome, reasons, command))
    return tuple(results)


def findings(context: AdapterContext, runtime: str) -> Iterator[Finding]:
    """Yield a finding for each way in which one runtime fails to support the adapter's features."""
    support, file = load_table("runtimes")[runtime], context.adapter.file.name
    server = f"{support['name']} {support['version']}"
    for outcome, features in obstacles(context, runtime, used_features(context)).items():
        features.pop("altered-base", None)  # `config.base_altering_init` reports this one.
        if not (described := ", ".join(features.values())):
            continue
        if features.keys() <= REMOVABLE_BY_REPAIR:
            flags = f"--runtime {runtime}" + (" and --base" if features.keys() & _REPAIRED_WITH_BASE else "")
            remedy = f"Run {REPAIR} with {flags} to rewrite the adapter as a plain LoRA with the same output."
        elif context.adapter.is_peft_lora:
            remedy = "Merge the adapter into its base model, and serve the merged model."
        else:
            remedy = "Use the program that the adapter was made for, or export it again as a PEFT LoRA."
        if outcome == "refused":
            yield Finding("error", Code.RUNTIME_REFUSES, file, f"{server} refuses to load {described}.", remedy)
        elif outcome == "changed":
            message = f"{server} loads the adapter but ignores {described}, so its output silently differs from PEFT's."
            yield Finding("error", Code.RUNTIME_IGNORES, file, message, remedy)
        elif outcome == "unconfirmed":
            message = f"Weighbridge cannot confirm that {server} supports {described}."
            yield Finding("warning", Code.RUNTIME_UNCONFIRMED, file, message, remedy)
        else:
            message = f"{server} needs a command-line flag to support {described}."
            yield Finding("note", Code.RUNTIME_FLAG, file, message, _serve_command(context, support, features))
