"""How a training config or a suggestion changes the Fit form's settings, with no window."""

import pytest

from weighbridge.app.state.fit_settings import FitSettings
from weighbridge.engine.api.results.training_config import TrainingConfig

SHOWN = {"path": "org/model", "tokens": 4096, "batch": 4, "lora_rank": 16, "lora_targets": (), "card": "T4"}


def config(**settings):
    return TrainingConfig("run.yml", "TRL", settings, (), ())


@pytest.fixture
def settings():
    return FitSettings(with_widgets=SHOWN)


def test_a_setting_with_no_widget_reaches_the_request_until_the_config_is_forgotten(settings):
    shown = settings.with_config(SHOWN, config(tokens=512, accumulation=8, lora_targets=["q_proj"]))
    request = settings.request(shown)
    assert (request.tokens, request.accumulation, request.lora_targets) == (512, 8, ("q_proj",))
    assert request.training_config == "run.yml"
    settings.forget_config()
    assert (settings.request(shown).accumulation, settings.request(shown).training_config) == (1, None)


def test_a_config_replaces_the_run_but_keeps_the_model_and_the_card(settings):
    request = settings.request(settings.with_config(SHOWN, config(tokens=512)))
    assert (request.lora_rank, request.batch, request.path, request.card) == (None, 1, "org/model", "T4")


def test_a_second_config_keeps_nothing_of_the_first(settings):
    shown = settings.with_config(SHOWN, config(path="org/first", accumulation=8))
    request = settings.request(settings.with_config(shown, config()))
    assert (request.path, request.accumulation) == (None, 1)


def test_a_config_typed_as_the_model_does_not_stay_there(settings):
    assert settings.needs_reading("run.yml") and not settings.needs_reading("model/config.json")
    assert settings.with_config(SHOWN | {"path": "run.yml"}, config())["path"] is None


def test_a_models_json_under_another_name_changes_only_the_model_and_is_read_once(settings):
    misnamed = TrainingConfig("llama.json", "Trainer", {"path": "llama.json"}, (), (), is_model=True)
    assert settings.with_config(SHOWN, misnamed) == SHOWN | {"path": "llama.json"}
    assert settings.config is None and not settings.needs_reading("llama.json")


def test_a_smaller_batch_is_accumulated(settings):
    request = settings.request(settings.with_changes(SHOWN, {"batch": 1}))
    assert (request.batch, request.accumulation) == (1, 4)


def test_dropping_float32_weights_keeps_the_autocast_that_they_implied(settings):
    shown = settings.with_config(SHOWN, config(float32_weights=True))
    request = settings.request(settings.with_changes(shown, {"float32_weights": False}))
    assert (request.float32_weights, request.autocast) == (False, True)


def test_a_config_is_read_again_for_another_model_and_the_users_edits_stay(settings):
    shown = settings.with_config(SHOWN, config(batch=2, lora_rank=8)) | {"batch": 6}
    assert settings.needs_rereading("org/model")
    shown = settings.with_reread_config(shown, config(batch=2, lora_rank=8, lora_targets=["q_proj"]), "org/model")
    assert (shown["path"], shown["batch"], shown["lora_targets"]) == ("org/model", 6, ("q_proj",))
    assert not settings.needs_rereading("org/model")


def test_padding_follows_the_batch_only_if_the_tool_pads(settings):
    assert settings.is_padded(4) is None
    settings.with_config(SHOWN, TrainingConfig("run.yml", "TRL", {}, (), (), pads_batches=True))
    assert (settings.is_padded(1), settings.is_padded(4)) == (False, True)
