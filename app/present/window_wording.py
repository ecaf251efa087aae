"""Rewords the engine's messages and remedies, which are written for the command line, for the window.

A command of Weighbridge's own becomes the button, field or panel that does the same. Another program's is said in plain
words, and is returned beside them for the window to offer as a link that copies it. Only whole phrases are replaced,
so a flag in a line that is quoted from a user's log stays as it is.
"""

import re
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.options import options_of
from weighbridge.engine.api.requests import Fit, Repair, Score, Sweep


class Wording(NamedTuple):
    """Text for the window, and the command that carries it out if Weighbridge cannot."""

    text: str
    command: str | None = None


def _label(request_type: type, name: str) -> str:
    return options_of(request_type)[name].label


_BASE, _ALPHA, _INITIAL = (f"the {_label(Repair, name)} field" for name in ("base", "alpha", "initial"))
_DATASET, _ENCODING = f"the {_label(Fit, 'data')} field", f"the {_label(Score, 'encoding')} field"
_FLAG = r"--[a-z][a-z0-9-]*"

_OTHER_PROGRAMS = {
    r"^Run: (?P<command>.* -m pip install (.*))": r"install \2 in the engine's Python environment.",
    r"^(?P<command>vllm serve .*)": "start the server with the settings that this adapter needs.",
    r"^Run `(?P<command>ssh [^`]+)` in a terminal\. It must": "check the connection. ssh must",
    r"run `(?P<command>git lfs pull)` in (the|its) folder": "fetch the real files with Git LFS",
    r"run `(?P<command>hf auth login)`": "log in to the Hub on the engine's machine",
    r"needs `(?P<command>hf auth login)`": "needs a login to the Hub",
    r"`(?P<command>hf auth login)` raises": "logging in to the Hub raises",
    r"run `ollama pull` again": "pull the model again in Ollama",
    r"with `(?P<command>llama-gguf-split --merge)`": "with llama.cpp's tool for split files",
    r"run llama\.cpp with --check-tensors": "have llama.cpp check the tensors as it loads them",
    r"without --vocab-only": "with its weights, and not its vocabulary alone",
    r"pass another with (?P<command>--chat-template-file)": "start llama.cpp with another template",
    r": with `cat`, or on Windows `copy /b`": ", byte for byte",
    r"`(?P<command>ulimit -v)`": "the cap on virtual memory",
    r"in `(?P<command>dmesg)` for the kernel's": "in the system's log for the kernel's",
    r"find it with `(?P<command>(nvidia|rocm)-smi[^`]*)`": "find it in the GPU's list of processes",
}
"""Phrases about what Weighbridge cannot carry out. The group named `command` is what the link copies."""

_RECORDING = {
    r"`weighbridge record` shows": "a recording of the run shows",
    r"run it again under `weighbridge record`": "record the run, and open its recording in the Monitor panel",
}
_RECORD_COMMAND = "weighbridge record -- python train.py"

_OWN_CONTROLS = {
    # Any job.
    r"replace this one \(--force on the command line\)": "tick “Replace an earlier output”",
    r" \(\S+ on the command line\)": "",
    r", or give its path with --engine| or with --save\b": "",
    r"a command-line flag": "an extra setting",
    # Repair.
    r"run `weighbridge repair` on (.+?)(?= for |\.$)": r"open \1 and use Repair…",
    r"set it with `weighbridge repair --alpha`": "correct it in adapter_config.json",
    r"run `weighbridge (repair|merge|consolidate)`(?! on)": r"use `weighbridge \1`",
    r"--initial and the adapter": f"{_INITIAL} set to the adapter",
    r"--initial (?=undoes)": "an initial adapter ",
    r"leave out --initial": f"clear {_INITIAL}",
    rf"leave out {_FLAG}": "leave that setting out",
    rf"and {_FLAG} applies only": "and that setting applies only",
    r"with --resize-base to write a matching base model": "and have it write a matching base model too",
    r"--zero-non-finite sets these values to zero": "tick “Set NaN and Inf to zero” above",
    r"(with|and) --runtime(?: (?!to\b)\w+)?": r"\1 the server chosen in “Rewrite for”",
    r"give it with --alpha": f"enter it in {_ALPHA}",
    r"with --alpha": f"with that value in {_ALPHA}",
    r"give --alpha": f"enter the run's lora_alpha in {_ALPHA}",
    r"or else --alpha": f"or else its lora_alpha in {_ALPHA}",
    # Check and merge.
    r"give the base model with --base|give --base too": f"enter the base model in {_BASE}",
    r"give --base\b": f"fill in {_BASE}",
    r"run `weighbridge check` on the adapter, with --base": "see the adapter's findings in the Adapter panel",
    r"(with|and) --base(?![\w-])": rf"\1 {_BASE} filled in",
    r"run `weighbridge consolidate` on it": "convert it with Consolidate… in the Model panel",
    r"run `weighbridge check` on (it|the base model)": r"open \1 in the Model panel to check it",
    r"run `weighbridge check` on (a skipped checkpoint)": r"open \1",
    r"for a checkpoint, use `weighbridge check`": "for a checkpoint, open its folder",
    r"`weighbridge check` names the last": "open its folder to find the last",
    r"`weighbridge check` names the shard": "use “Check again” to find the shard",
    r"that `weighbridge check --json` lists": "from the map",
    r"`weighbridge inspect` lists": "the tensor tree lists",
    r"verify the file with --checksums": "use “Verify checksums”",
    r"merge with --dtype": "merge with Data type set to",
    r"^Download it again: hf download .*": "use “Download again”, which replaces the damaged files in the cache.",
    # Score.
    r"give the file's encoding with --encoding": f"enter the file's encoding in {_ENCODING}",
    r"use shorter sequences with --tokens, or a 16-bit type with --dtype": (
        "score a text of shorter examples, or choose an engine with more memory in Settings"
    ),
    r"to score more, raise --most-tokens": "to score the rest, put it in a file of its own",
    r"give (the folder that holds the run's checkpoint-N folders), with --adapter": r"open \1",
    # Fit and Kernels.
    r"give --data": f"fill in {_DATASET}",
    r"with --attention": f"with {_label(Fit, 'attention')} set to",
    r"with --trainer transformers": "with transformers' Trainer",
    r"add --fsdp-version": f"set {_label(Fit, 'fsdp_version')} to",
    r"add --qlora": "choose it under Training",
    r"\(--qlora\)": "(QLoRA)",
    r"add --no-float32-weights": "change Mixed precision",
    r"add --device cuda, or choose a --card": f"choose one under {_label(Fit, 'card')}",
    r"use --measure": "use the Measure tab",
    r"`weighbridge fit --offload`": "the Fit panel, with “Offload layer inputs” on,",
    r"with `weighbridge fit`": "in the Fit panel",
    r"by `fit`'s plan": "by the plan",
    r"`(weighbridge )?fit`": "the Fit panel",
    r"add --kernel layer, or drop --offload": "sweep whole layers, or turn off “Offload inputs”",
    r"or --hidden and --(\w+)": rf"or enter the {_label(Sweep, 'hidden').lower()} and \1 sizes",
    # The help of Fit's options, which is the tooltips of its fields.
    r"only for --measure": "only to measure a step",
    r"flags override the settings in that file": "that file then fills the form",
    r"config or --data": "config or a dataset",
    r"(with|without) --qlora": r"\1 QLoRA",
    r"with --prepare-kbit": "with float32 weights",
    r"add --budget to override": "fill in Memory to override",
    r"cut off at --tokens": f"cut off at the {_label(Fit, 'tokens')} that is entered",
    # Monitor.
    r"the folder that `weighbridge record` wrote": "a recording's folder",
    r"pipe a log to `weighbridge explain -`": "paste its text in the Monitor panel",
    # The buttons, wherever they are still named by their commands.
    r"`weighbridge repair`": "Repair…",
    r"`weighbridge merge`": "Merge…",
    r"`weighbridge consolidate`": "Consolidate…",
    r"(Repair|Merge|Consolidate)…\.": r"\1…",
}
"""Phrases about Weighbridge's own commands and flags. They are replaced in this order."""

_MAY_HOLD_A_COMMAND = re.compile(r"`|--|^Run: |^vllm |command.line")


def reword(text: str) -> Wording:
    """Return one of the engine's messages or remedies in the window's terms."""
    if not _MAY_HOLD_A_COMMAND.search(text):
        return Wording(text)
    command = None
    for pattern, replacement in _rules():
        if match := pattern.search(text):
            command = command or (
                _RECORD_COMMAND if pattern.pattern in _RECORDING else match.groupdict().get("command")
            )
            text = pattern.sub(partial(_expand, replacement), text)
    return Wording(text, command)


def for_window(text: str) -> str:
    """Return one of the engine's sentences in the window's terms, for a view that cannot offer a command to copy."""
    return reword(text).text


def finding_for_window(finding: Finding) -> Finding:
    """Return the finding with its message and its remedy in the window's terms."""
    return replace(finding, message=for_window(finding.message), remedy=for_window(finding.remedy))


@cache
def _rules() -> list[tuple[re.Pattern[str], str]]:
    phrases = _OTHER_PROGRAMS | _RECORDING | _OWN_CONTROLS
    return [(re.compile(phrase, re.IGNORECASE), replacement) for phrase, replacement in phrases.items()]


def _expand(replacement: str, match: re.Match[str]) -> str:
    """Return the replacement for a match, with a capital letter if it starts a sentence."""
    words, before = match.expand(replacement), match.string[: match.start()]
    return words[:1].upper() + words[1:] if not before or before.endswith(". ") else words
