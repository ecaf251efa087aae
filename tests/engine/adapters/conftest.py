import importlib
import json
import re
from contextlib import contextmanager
from importlib import metadata

import pytest
from packaging.version import Version

from support.adapters import Workshop
from weighbridge.engine.runtime import helper_processes

# PEFT is these tests' reference. Each row has the cases for which an older library is a wrong one, the first version
# known to be right, and the reason.
_WRONG_REFERENCES = (
    (
        r"(lost_alpha|raw_state_dict).*\[saved|grown_vocabulary_gets_a_base|zero_factors_are_no_error.*\[settings1",
        ("peft", "0.20"),
        "warns of tied weights in a model that has none",
    ),
    (r"(raw_state_dict|singular_values|passes_and_merges).*\[patterns", ("peft", "0.22"), "reorders rank_pattern"),
    (
        r"(lost_alpha|tensors_contradict|passes_and_merges).*\[lora-bias",
        ("peft", "0.22"),
        "saves an adapter with bias='lora_only' that gives other logits once loaded",
    ),
    (r"stays_tied.*\[tied-kept-lora", ("peft", "0.19"), "does not tie a LoRA on the embedding to the head"),
    (
        r"(raw_state_dict|singular_values|passes_and_merges).*\[.*expert|rank_of_experts|experts_adapted_one_by_one",
        ("peft", "0.19"),
        "swaps the inputs and outputs of fused experts, and does not convert unfused ones",
    ),
    (r"resized_vocabulary_is_merged.*\[settings1-.*llama", ("transformers", "5.1"), "resizes a tied head in part"),
)


@pytest.fixture(autouse=True)
def _skip_where_the_reference_is_wrong(request):
    for cases, (package, first_right), reason in _WRONG_REFERENCES:
        if re.search(cases, request.node.name) and Version(version := metadata.version(package)) < Version(first_right):
            pytest.skip(f"{package} {version} {reason}")


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    return Workshop(tmp_path_factory)


@pytest.fixture(scope="session")
def _plain(workshop):
    return workshop.adapter(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj", "down_proj"])


@pytest.fixture
def plain(_plain, tmp_path):
    """Six modules of rank 4 and alpha 8, to damage."""
    return _plain.copy(tmp_path / "adapter")


@pytest.fixture(autouse=True)
def _ask_in_this_process(monkeypatch):
    """A helper takes seconds to import transformers. The command line's tests go through a real one."""

    @contextmanager
    def asking(module, arguments, _status):
        function = getattr(importlib.import_module(f"weighbridge.engine.{module}"), module.rpartition(".")[2])

        def wait():
            yield
            return json.loads(json.dumps(function(*json.loads(json.dumps(arguments)))))

        yield wait

    monkeypatch.setattr(helper_processes, "asking", asking)
