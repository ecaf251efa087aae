import shutil

import pytest
from safetensors.numpy import load_file, save_file

from support.files import cut
from support.jobs import check
from weighbridge.engine.adapters.checks.diagnosis import error_verdict
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding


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


def test_the_verdict_leaves_a_long_example_to_the_finding(sample, tmp_path):
    file = shutil.copytree(sample / "adapter-sound", tmp_path / "adapter") / "adapter_model.safetensors"
    save_file({f"_orig_mod.{name}": values for name, values in load_file(file).items()}, file)
    verdict = check(file.parent).adapter.verdict
    assert "(wrapper-prefix)" in verdict and verdict.endswith("or a training loop.")


def test_a_verdict_that_is_cut_short_ends_in_one_ellipsis():
    assert error_verdict([Finding("error", Code.BAD_JSON, None, "word " * 100, "")]).endswith("word…")


def test_the_verdict_names_a_base_that_cannot_be_used(sample, tmp_path):
    assert "The base model cannot be used." in check(sample / "adapter-sound", base=str(tmp_path)).adapter.verdict


def test_the_verdict_counts_the_modules_that_are_not_finite(sample):
    assert check(sample / "adapter-broken").adapter.verdict == "3 of 56 modules hold NaN or Inf."
