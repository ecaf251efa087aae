"""`check` finds no error in a small model of each type that transformers builds, nor in an adapter for that model."""

import shutil
from contextlib import suppress

import pytest
from peft import LoraConfig, get_peft_model

from support.architectures import FINE_TUNED_FAMILIES
from support.every_type import CannotBuild, all_model_types, small_model, small_outline
from support.jobs import check

pytestmark = pytest.mark.slow

MODEL_TYPES = all_model_types()
MIN_SHARE_BUILT = 0.85
_was_built = {}
"""Whether each type that this process has tried could be built."""


@pytest.fixture
def folder(tmp_path):
    """Return a folder that is emptied after the test, since all the models together would fill gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def can_build(kind):
    if kind not in _was_built:
        _was_built[kind] = False
        with suppress(CannotBuild):
            _was_built[kind] = bool(small_outline(kind))
    return _was_built[kind]


def errors(report):
    return [f"{each.code}: {each.message}" for each in report.findings if each.severity == "error"]


def save_all_linear_adapter(model, path):
    """Return False if PEFT refuses the model, as it does one without linear layers or input embeddings, and Mamba."""
    try:
        adapted = get_peft_model(model, LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))
    except (ValueError, NotImplementedError):
        return False
    adapted.save_pretrained(path, save_embedding_layers=False)
    return True


@pytest.mark.parametrize("kind", MODEL_TYPES)
def test_neither_the_model_nor_its_adapter_has_an_error(kind, folder):
    _was_built[kind] = False
    try:
        model = small_model(kind)
    except CannotBuild as reason:
        pytest.skip(f"{kind} cannot be built at a small size: {reason}")
    _was_built[kind] = True
    model.save_pretrained(base := folder / "base")
    found = {"model": errors(check(base, against_config=True))}
    if save_all_linear_adapter(model, folder / "adapter"):
        found["adapter"] = errors(check(folder / "adapter", base=str(base)))
    else:
        assert kind not in FINE_TUNED_FAMILIES or "mamba" in kind or kind in ("falcon_h1", "nemotron_h")
    assert not any(found.values()), found


def test_most_types_are_built_and_all_that_people_fine_tune():
    skipped = {kind for kind in MODEL_TYPES if not can_build(kind)}
    assert skipped & set(FINE_TUNED_FAMILIES) <= {"gemma3n"}  # Its vision tower needs timm.
    assert len(skipped) <= (1 - MIN_SHARE_BUILT) * len(MODEL_TYPES), sorted(skipped)
