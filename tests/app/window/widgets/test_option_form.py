"""Forms that are built from the declared options of a request."""

import pytest

from weighbridge.app.window.forms.option_form import OptionForm
from weighbridge.engine.api.options import InvalidOption, options_of
from weighbridge.engine.api.requests import Consolidate, Fit, Score, Sweep


@pytest.fixture
def new_form(no_leaked_widgets):
    forms = []
    yield lambda request_type: forms.append(OptionForm(request_type, engine=None)) or forms[-1]
    for form in forms:
        form.deleteLater()


@pytest.mark.parametrize("request_type", [Consolidate, Fit, Score, Sweep])
def test_one_call_adds_an_option_with_its_default_and_its_help(request_type, new_form):
    form = new_form(request_type)
    optional = {
        each.name: each for each in options_of(request_type).values() if not (each.is_required or each.repeatable)
    }
    for name in optional:
        assert form.add(name).toolTip()
    assert form.values() == {name: option.default for name, option in optional.items()}


def test_a_value_outside_the_declared_limits_is_marked_and_named(new_form):
    form = new_form(Fit)
    form.add("lora_dropout").setText("1.5")
    assert form["lora_dropout"].property("invalid") and "maximum of 0.99" in form["lora_dropout"].toolTip()
    with pytest.raises(InvalidOption, match="LoRA dropout"):
        form.values()


def test_a_hidden_row_is_left_out_even_if_it_is_invalid(new_form):
    form = new_form(Fit)
    switch = form.add("checkpointing", initial=True)
    form.add_pair("Length, batch", (form.field("tokens"), 1), (form.field("batch"), 1), when=switch.isChecked)
    form["batch"].setText("many")
    switch.setChecked(False)
    assert form.values() == {"checkpointing": False} and form["batch"].isHidden()
