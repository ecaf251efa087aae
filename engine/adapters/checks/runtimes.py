"""Will it load there, be refused, or be silently changed?"""

import shlex
from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.adapters import Outcome, RuntimeVerdict
from weighbridge.engine.util.tables import table

from .case import REPAIR, Case
from .features import REWRITABLE, features

_OUTCOMES: dict[str, Outcome] = {
    "refuses": "refused",
    "ignores": "changed",
    "unconfirmed": "unconfirmed",
    "flags": "needs-flag",
}


def obstacles(case: Case, runtime: str, used: dict[str, str] | None = None) -> dict[Outcome, dict[str, str]]:
    """The features that stand in the way, the worst kind first."""
    rules, used, rank = table("runtimes")[runtime], features(case) if used is None else used, _rank(case)
    found = {
        outcome: {key: used[key] for key in rules.get(kind, ()) if key in used} for kind, outcome in _OUTCOMES.items()
    }
    if case.adapter.is_peft_lora and rank > rules.get("default_rank", rank):
        found["refused" if rank > rules["ranks"][-1] else "needs-flag"]["rank"] = f"rank {rank}"
    return {outcome: own for outcome, own in found.items() if own}


def _rank(case: Case) -> int:
    return max((module.stored_rank for module in case.adapter.pairs), default=0)


def _command(case: Case, rules: dict[str, Any], needs: dict[str, str]) -> str:
    recorded = case.adapter.settings.get("base_model_name_or_path", "").lstrip("-")
    base = case.base.source.address if case.base else recorded or "BASE"
    words = {
        "base": shlex.quote(base),
        "named_adapter": shlex.quote(f"adapter={case.adapter.file.parent}"),
        "rank": next((rank for rank in rules["ranks"] if rank >= _rank(case)), None),
    }
    return " ".join([rules["command"], *dict.fromkeys(rules["flags"][feature] for feature in needs)]).format(**words)


def matrix(case: Case, *, is_faulty: bool) -> tuple[RuntimeVerdict, ...]:
    """An adapter with errors of its own is `faulty` wherever it would otherwise load."""
    used, verdicts = features(case), []
    for runtime, rules in table("runtimes").items():
        found = obstacles(case, runtime, used)
        outcome: Outcome = next(iter(found), "loads")
        reasons = tuple(found.get(outcome, {}).values())
        if is_faulty and outcome not in ("refused", "changed"):
            outcome, reasons = "faulty", ()
        command = _command(case, rules, found["needs-flag"]) if "needs-flag" in found else None
        verdicts.append(RuntimeVerdict(runtime, rules["name"], rules["version"], outcome, reasons, command))
    return tuple(verdicts)


def findings(case: Case, runtime: str) -> Iterator[Finding]:
    rules, file = table("runtimes")[runtime], case.adapter.file.name
    who = f"{rules['name']} {rules['version']}"
    for outcome, own in obstacles(case, runtime).items():
        own.pop("altered-base", None)  # It has a finding of its own.
        if not (what := ", ".join(own.values())):
            continue
        if own.keys() <= REWRITABLE:
            flags = f"--runtime {runtime}{' and --base' * ('partial-layers' in own)}"
            remedy = f"{REPAIR} with {flags} rewrites it as a plain LoRA with the same output."
        elif case.adapter.is_peft_lora:
            remedy = "Merge it into its base, and serve the merged model."
        else:
            remedy = "Use the program that it was made for, or export it again as a PEFT LoRA."
        if outcome == "refused":
            yield Finding("error", Code.RUNTIME_REFUSES, file, f"{who} refuses {what}.", remedy)
        elif outcome == "changed":
            message = f"{who} loads it, but ignores {what}, and so silently differs from PEFT."
            yield Finding("error", Code.RUNTIME_IGNORES, file, message, remedy)
        elif outcome == "unconfirmed":
            yield Finding(
                "warning", Code.RUNTIME_UNCONFIRMED, file, f"It is not known that {who} honours {what}.", remedy
            )
        else:
            yield Finding(
                "note", Code.RUNTIME_FLAG, file, f"{who} needs a flag for {what}.", _command(case, rules, own)
            )
