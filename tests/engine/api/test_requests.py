import inspect

import pytest

from support.jobs import failure_of
from weighbridge.engine.api.options import InvalidOption, options_of
from weighbridge.engine.api.requests import Fit, Score, Sweep, request_types
from weighbridge.engine.jobs import import_job


def test_every_job_has_a_name_of_its_own_in_plain_words():
    names = [kind.job.name for kind in request_types()]
    assert len(set(names)) == len(names) > 20
    assert all(name.split()[0].endswith("ing") and name[0].islower() for name in names)


def test_every_job_names_a_function_that_takes_its_request():
    for kind in request_types():
        first_parameter, _ = inspect.signature(import_job(kind.job), eval_str=True).parameters.values()
        assert first_parameter.annotation is kind


def test_a_forms_text_is_parsed_as_people_type_it():
    typed = {"tokens": "16k", "lora_rank": " ", "lora_targets": "['q_proj', 'v_proj']", "lora_dropout": "5e-2"}
    typed |= {"dtype": "BF16", "gpus": " 8", "sharding": "FSDP", "budget_bytes": "24 GB"}
    parsed = {name: options_of(Fit)[name].parse(text) for name, text in typed.items()}
    assert Fit("m", **parsed) == Fit(
        "m", 16384, 1, "bfloat16", None, ("q_proj", "v_proj"), 0.05, gpus=8, sharding="fsdp", budget_bytes=24 * 10**9
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("tokens", "", "Length: Enter a value."),
        ("batch", " ", "Batch: Enter a value."),
        ("tokens", "1", "Length: 1 is below the minimum of 2."),
        ("lora_rank", "32k", "Rank: 32,768 is above the maximum of 16,384."),
        ("gpus", "0", "GPUs: 0 is below the minimum of 1."),
        ("lora_dropout", "nan", "LoRA dropout: 'nan' is not a number. Write it as 0.05 or 5e-2."),
        ("sharding", "zero", "Sharding: 'zero' is not one of ddp, fsdp."),
        ("budget_bytes", "lots", "Budget: 'lots' is not a size. Write it as 24GiB, 24 GB or 1.5g."),
    ],
)
def test_bad_text_in_a_form_is_refused_with_the_fields_label(name, text, message):
    with pytest.raises(InvalidOption) as refusal:
        options_of(Fit)[name].parse(text)
    assert (refusal.value.name, str(refusal.value)) == (name, message)


def test_a_form_can_require_an_option_that_may_otherwise_be_left_out():
    with pytest.raises(InvalidOption, match="Rank: Enter a value"):
        options_of(Fit)["lora_rank"].parse("", required=True)


@pytest.mark.parametrize(
    ("bad_request", "flag"),
    [
        (Fit("m", 1), "--tokens"),
        (Fit("m", 8, lora_dropout=float("nan")), "--lora-dropout"),
        (Score("m", "a.txt", label_smoothing=1.0), "--label-smoothing"),
        (Sweep(8, kernel="attention"), "--kernel"),
        (Sweep(8, dtype="int8"), "--dtype"),
    ],
)
def test_the_engine_refuses_a_value_outside_its_limits_and_names_the_flag(bad_request, flag):
    finding = failure_of(bad_request)
    assert (finding.code, flag in finding.remedy) == ("bad-request", True)
