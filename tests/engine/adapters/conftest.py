import re
from importlib import metadata

import pytest
from packaging.version import Version

from support.adapters import AdapterFactory, run_helpers_in_this_process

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
def factory(tmp_path_factory):
    return AdapterFactory(tmp_path_factory)


@pytest.fixture(scope="session")
def _plain(factory):
    return factory.adapter(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj", "down_proj"])


@pytest.fixture
def plain(_plain, tmp_path):
    """Return a copy of an adapter with six modules of rank 4 and alpha 8, which the test may damage."""
    return _plain.copy(tmp_path / "adapter")


@pytest.fixture(autouse=True)
def _no_helper_processes(monkeypatch):
    run_helpers_in_this_process(monkeypatch)
