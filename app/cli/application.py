"""The typer application, and its table of commands."""

import io
import sys
from typing import Annotated

import typer

from weighbridge.app.client.engine_choice import ENGINE_SYNTAX
from weighbridge.app.present import text
from weighbridge.engine.api.requests import CHECKPOINT_HELP

from . import runner
from .commands.adapters import merge, repair, spectrum
from .commands.check import check
from .commands.checkpoints import consolidate, diff, inspect, load, sample, stats
from .commands.describe import describe
from .commands.doctor import doctor
from .commands.explain import explain
from .commands.fit import fit
from .commands.record import record
from .commands.score import score
from .commands.selftest import selftest
from .commands.sweep import sweep
from .options import Command, with_request_options


def open_window(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help=CHECKPOINT_HELP)] = None,
) -> None:
    """Open the window on a model, an adapter, or saved results."""
    from weighbridge.app.window.launch import launch

    raise typer.Exit(launch(paths or []))


COMMANDS: dict[Command, tuple[str, ...]] = {
    open_window: ("open my-model my-adapter", "open before.wbrun.json after.wbrun.json"),
    sample: ("sample demo",),
    inspect: ("inspect HuggingFaceTB/SmolLM2-135M-Instruct", "inspect model.gguf --json"),
    describe: ("describe HuggingFaceTB/SmolLM2-135M-Instruct", "describe model.gguf --json"),
    check: (
        "check my-model --checksums",
        "check my-adapter --base my-model --runtime vllm",
        "check my-adapter --report adapter.html",
    ),
    load: ("load my-model --device cuda:1",),
    stats: ("stats my-model", "stats my-model lm_head.weight"),
    spectrum: ("spectrum my-adapter model.layers.0.mlp.up_proj",),
    consolidate: ("consolidate model.gguf model-hf --dtype bf16", "consolidate my-model small --shard-size 2GB"),
    diff: ("diff my-model my-fine-tune",),
    repair: (
        "repair my-adapter --base my-model",
        "repair my-adapter repaired --runtime vllm",
        "repair my-model repaired",
    ),
    merge: ("merge my-adapter merged --base my-model",),
    score: ("score my-model --adapter my-adapter --text held-out.jsonl",),
    sweep: (
        "sweep my-model --tokens 16k --budget 2GiB",
        "sweep my-model --kernel layer --tokens 32k --offload",
        "sweep --kernel loss --save loss.wbrun.json",
    ),
    fit: (
        "fit my-model --tokens 16k --lora-rank 16 --qlora --card 4090",
        "fit my-model --tokens 2k --lora-rank 16 --measure",
        "fit sft.yaml --card 4090 --batch 2",
    ),
    explain: ("explain runs/first", "explain snapshot.pickle --json", "explain slurm-1234.out"),
    record: ("record -- python train.py", "record --out runs/first -- torchrun --nproc-per-node 2 train.py"),
    selftest: ("selftest", "selftest --engine ssh://gpu-box --device cuda:1"),
    doctor: ("doctor", "doctor --engine ssh://gpu-box"),
}
"""Every command, with the examples that end its --help. The examples' first word is the command's name."""


def _epilog(*examples: str) -> str:
    return "\n\n".join(("Examples:", *(f"$ weighbridge {example}" for example in examples)))


def _print_version(requested: bool) -> None:
    if requested:
        print(f"weighbridge {text.version()}")
        raise typer.Exit


def _before_any_command(
    context: typer.Context,
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
    _engine: Annotated[
        str | None,
        typer.Option("--engine", metavar="ENGINE", help=f"Where any command's jobs run: {ENGINE_SYNTAX}."),
    ] = None,
) -> None:
    """Check checkpoints and adapters, and size a training step, before you spend GPU hours.

    `weighbridge [PATH]` opens the window. Exit status: 0 success, 1 an error was found, 2 wrong usage.
    """
    context.call_on_close(runner.close)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal that is not UTF-8 should not cause a traceback.
            stream.reconfigure(errors="backslashreplace")


def build_cli(first_argument: str = "") -> typer.Typer:
    """Build the application. If `first_argument` names a command, add only that one, which starts faster."""
    # Plain help, because rich's table cuts long flags short in a terminal of 80 columns.
    cli = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    cli.callback(epilog=_epilog(*(COMMANDS[command][0] for command in (check, repair, fit))))(_before_any_command)
    by_name = {examples[0].split()[0]: command for command, examples in COMMANDS.items()}
    for name in [first_argument] if first_argument in by_name else by_name:
        cli.command(name, epilog=_epilog(*COMMANDS[by_name[name]]))(with_request_options(by_name[name]))
    return cli
