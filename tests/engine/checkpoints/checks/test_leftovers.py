import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from support.files import INDEX
from support.jobs import check, opened, returned
from support.models import as_peft, tiny_lm
from weighbridge.engine.checkpoints.checks.leftovers import check_leftovers, leftover_files

SINGLE, ADAPTER = "model.safetensors", ["adapter_config.json", "adapter_model.safetensors"]


def findings(path):
    return returned(check_leftovers(opened(path)))


def reported(path):
    return [(each.severity, each.code, each.file) for each in findings(path)]


def leftovers(path):
    return returned(leftover_files(opened(path)))


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    root = tmp_path_factory.mktemp("saves")
    for name, size in {"single": "1GB", "few": "40KB", "many": "20KB"}.items():
        tiny_lm().save_pretrained(root / name, max_shard_size=size)
    adapted = as_peft(tiny_lm(), target_modules=["q_proj", "v_proj"])
    adapted.save_pretrained(root / "merged")
    adapted.merge_and_unload().save_pretrained(root / "merged")
    return root


@pytest.fixture
def folder(saves, tmp_path):
    def assemble(main, **patterns):
        shutil.copytree(saves / main, tmp_path, dirs_exist_ok=True)
        return sorted(
            shutil.copy(path, tmp_path) and path.name
            for name, pattern in patterns.items()
            for path in (saves / name).glob(pattern)
        )

    return assemble


def test_an_adapter_that_transformers_applies_twice_is_reported_whichever_is_opened(folder, tmp_path):
    folder("merged")
    for entry in ("", "config.json", SINGLE, "adapter_model.safetensors"):
        assert reported(tmp_path / entry) == [("warning", "adapter-beside-model", "adapter_model.safetensors")]
    assert (leftovers(tmp_path / "config.json"), leftovers(tmp_path)) == (ADAPTER, [])


def test_transformers_does_apply_the_adapter_to_the_merged_model(folder, tmp_path):
    def logits():
        return AutoModelForCausalLM.from_pretrained(tmp_path)(torch.tensor([[5, 6, 7]])).logits

    folder("merged")
    config = json.loads((tmp_path / ADAPTER[0]).read_text())
    (tmp_path / ADAPTER[0]).write_text(json.dumps(config | {"base_model_name_or_path": str(tmp_path)}))
    twice = logits()
    (tmp_path / ADAPTER[1]).unlink()
    with pytest.raises((OSError, ValueError)):
        logits()
    assert "finds none, and fails" in findings(tmp_path)[0].message
    (tmp_path / ADAPTER[0]).unlink()
    assert not torch.allclose(twice, logits(), atol=0.01)
    assert findings(tmp_path) == []


@pytest.mark.parametrize(("model", "count"), [("single", 1), ("few", 0)])
def test_adapter_weights_without_their_config_matter_only_without_an_index(model, count, folder, tmp_path):
    files = folder(model, merged="adapter_model.*")
    assert (opened(tmp_path).kind, len(findings(tmp_path)), leftovers(tmp_path)) == ("model", count, files)


@pytest.mark.parametrize(("model", "vllm_reads_them"), [("few", False), ("single", True)])
def test_the_shards_of_an_older_save_are_named_with_the_loaders_that_read_them(
    model, vllm_reads_them, folder, tmp_path
):
    stale = folder(model, many="model-*")
    (finding,) = findings(tmp_path)
    assert (finding.severity, finding.code, finding.file) == ("warning", "stale-shards", stale[0])
    assert ("mlx-lm" in finding.message, "vLLM" in finding.message) == (True, vllm_reads_them)
    assert leftovers(tmp_path) == stale
    assert [each.code for each in check(tmp_path).findings if each.file in stale] == ["stale-shards"]


def test_an_index_that_outlived_its_shards_is_reported_but_one_for_the_single_file_is_not(folder, tmp_path):
    folder("single", few=INDEX)
    assert reported(tmp_path) == [("warning", "stale-shards", INDEX)]
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(load_file(tmp_path / SINGLE), SINGLE)}))
    assert (findings(tmp_path), leftovers(tmp_path)) == ([], [])


def test_a_single_file_beside_an_index_is_listed_but_not_reported_a_second_time(folder, tmp_path):
    sharded = folder("single", few="model*")
    assert [each.code for each in opened(tmp_path).findings if each.severity == "error"] == ["stray-weights"]
    assert findings(tmp_path) == findings(tmp_path / INDEX) == []
    assert (leftovers(tmp_path), leftovers(tmp_path / INDEX)) == (sharded, [SINGLE])


@pytest.mark.parametrize(("model", "name"), [("single", "backup.safetensors"), ("few", "model (1).safetensors")])
def test_a_copy_under_another_name_is_reported(model, name, folder, saves, tmp_path):
    folder(model)
    shutil.copy(saves / "single" / SINGLE, tmp_path / name)
    assert reported(tmp_path) == [("warning", "stale-shards", name)]


@pytest.mark.parametrize("model", ["single", "few"])
def test_variants_extra_heads_and_odd_entries_are_not_leftovers(model, folder, saves, tmp_path):
    folder(model)
    for name in ("model.fp16.safetensors", "model-00001-of-00001.fp16.safetensors", "._model.safetensors"):
        shutil.copy(saves / "single" / SINGLE, tmp_path / name)
    save_file({"mtp.fc.weight": torch.ones(2)}, tmp_path / "model_mtp.safetensors")
    (tmp_path / "model_folder.safetensors").mkdir()
    (tmp_path / "model_link.safetensors").symlink_to("nowhere")
    assert (findings(tmp_path), leftovers(tmp_path)) == ([], [])


def test_pickled_weights_beside_safetensors_are_reported_only_if_they_differ(folder, saves, tmp_path):
    folder("single")
    torch.save(load_file(tmp_path / SINGLE), tmp_path / "pytorch_model.bin")
    assert findings(tmp_path) == []
    torch.save(load_file(saves / "merged" / SINGLE), tmp_path / "pytorch_model.bin")
    assert reported(tmp_path) == [("warning", "stale-shards", "pytorch_model.bin")]


def test_an_index_without_its_shards_is_not_also_called_other_weights(folder, tmp_path):
    folder("single", few=INDEX)
    assert [each.code for each in check(tmp_path).findings if each.file == INDEX] == ["stale-shards"]
