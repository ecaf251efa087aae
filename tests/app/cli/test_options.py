"""One declaration on a request's field is enough for its flag and for its copied command."""

import shlex
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
import typer
from typer.testing import CliRunner

from weighbridge.app.cli.options import with_request_options
from weighbridge.app.present.command_lines import command_line
from weighbridge.engine.api.options import COUNT, Option
from weighbridge.engine.api.requests import Fit


@dataclass(frozen=True)
class ExtendedFit(Fit):
    scheduler: Annotated[Literal["linear", "cosine"] | None, Option("A choice that may be left out.")] = None
    warmup: Annotated[int | None, Option("A count that may be left out.", syntax=COUNT)] = None
    shuffle: Annotated[bool, Option("A switch that is on by default.")] = True
    packing: Annotated[bool | None, Option("A switch that is on, off or left out.")] = None
    data: Annotated[str | None, Option("A path.", metavar="FILE", reads="file")] = None


def parse(words):
    application, received = typer.Typer(), []

    def fit(request: ExtendedFit):
        received.append(request)

    application.command()(with_request_options(fit))
    finished = CliRunner().invoke(application, words)
    return received[0] if received else finished.exit_code


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("", {}),
        ("--scheduler cosine --warmup 100", {"scheduler": "cosine", "warmup": 100}),
        ("--no-shuffle", {"shuffle": False}),
        ("--packing", {"packing": True}),
        ("--no-packing", {"packing": False}),
        ("--data 'my data.jsonl'", {"data": "my data.jsonl"}),
    ],
)
def test_a_new_option_gets_its_flag_and_is_copied(flags, fields):
    request = ExtendedFit("m", 8, **fields)
    assert parse(["m", "--tokens", "8", *shlex.split(flags)]) == request
    assert command_line(request) == f"weighbridge fit m --tokens 8 {flags}".strip()


def test_both_spellings_of_a_flag_and_a_choice_in_any_case_are_accepted():
    expected = ExtendedFit("m", 2048, four_bit=True, float32_weights=True, sharding="fsdp")
    for flags in ("--qlora --prepare-kbit --sharding FSDP", "--four-bit --float32-weights --sharding fsdp"):
        assert parse(["m", "--tokens", "2k", *flags.split()]) == expected


@pytest.mark.parametrize("flags", ["--scheduler step", "--warmup soon", "--gpus 0", "--lora-dropout 1"])
def test_a_value_that_a_flag_does_not_take_is_wrong_usage(flags):
    assert parse(["m", "--tokens", "8", *flags.split()]) == 2
