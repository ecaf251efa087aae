import shutil

import pytest

from support.files import cut
from support.jobs import check


@pytest.mark.parametrize(
    ("damage", "code", "file"),
    [
        (lambda folder: (folder / "adapter_config.json").write_text("{"), "bad-json", "adapter_config.json"),
        (lambda folder: (folder / "adapter_config.json").unlink(), "config-missing", "adapter_config.json"),
        (lambda folder: cut(folder / "adapter_model.safetensors", 9), "file-truncated", "adapter_model.safetensors"),
    ],
)
def test_the_verdict_names_an_error_in_the_files(damage, code, file, sample, tmp_path):
    damage(folder := shutil.copytree(sample / "adapter-sound", tmp_path / "adapter"))
    verdict = check(folder).adapter.verdict
    assert verdict.startswith(f"The adapter has 1 error ({code}): ") and file in verdict


def test_the_verdict_names_a_base_that_cannot_be_used(sample, tmp_path):
    assert "The base model cannot be used." in check(sample / "adapter-sound", base=str(tmp_path)).adapter.verdict


def test_the_verdict_counts_the_modules_that_are_not_finite(sample):
    assert check(sample / "adapter-broken").adapter.verdict == "3 of 56 modules hold NaN or Inf."
