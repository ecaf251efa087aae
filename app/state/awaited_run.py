"""A run that was planned and is about to start: how to record it, and where its recording will appear."""

import os
import re
import shlex
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from weighbridge.engine.api.requests import Fit
from weighbridge.engine.api.results.training_config import TrainingConfig

_PARENT = "weighbridge-runs"
_MAX_NAME_CHARACTERS = 40
_LAUNCHERS = {"Axolotl": ("axolotl", "train"), "LLaMA-Factory": ("llamafactory-cli", "train")}


@dataclass(frozen=True)
class AwaitedRun:
    """`folder` is on the engine's machine, which is an ssh host if `is_remote`. `plan` is lost in a restart."""

    folder: str
    is_remote: bool
    plan: Fit | None = None

    @classmethod
    def of(cls, plan: Fit, *, is_remote: bool) -> Self:
        """Choose a new folder in the user's home, named after the model and the time."""
        model = re.split(r"[/\\]", plan.path.rstrip("/\\"))[-1]
        name = re.sub(r"[^A-Za-z0-9.]+", "-", model)[:_MAX_NAME_CHARACTERS].strip("-.") or "run"
        name += time.strftime("-%Y%m%d-%H%M%S")
        return cls(f"~/{_PARENT}/{name}" if is_remote else str(Path.home() / _PARENT / name), is_remote, plan)

    def training_command(self, config: TrainingConfig | None = None) -> str:
        """Return the command that trains from a config, if its tool has one, or else an example for a script."""
        if config and config.file.lower().endswith((".yaml", ".yml")):
            if config.tool in _LAUNCHERS:
                return self._join(*_LAUNCHERS[config.tool], config.file)
            if config.tool == "TRL" and (trainer := config.settings.get("trainer")) in ("sft", "dpo"):
                return self._join("trl", trainer, "--config", config.file)
        gpus = self.plan.gpus if self.plan else 1
        return f"torchrun --nproc-per-node {gpus} train.py" if gpus > 1 else "python train.py"

    def record_command(self, training_command: str) -> str:
        """Return the shell command that records a training command, which is taken as the user typed it."""
        home, rest = ("~/", self.folder[2:]) if self.folder.startswith("~/") else ("", self.folder)  # Quotes stop a ~.
        return f"weighbridge record --out {home}{self._join(rest)} -- {training_command.strip()}"

    @property
    def python_line(self) -> str:
        return f"from weighbridge.engine.recording import record; record({self.folder!r})"

    def _join(self, *words: str) -> str:
        return subprocess.list2cmdline(words) if os.name == "nt" and not self.is_remote else shlex.join(words)
