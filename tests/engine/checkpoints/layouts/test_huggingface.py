import hashlib
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from support.files import INDEX, cut, edit_header, shard, shared_sample
from support.jobs import check, events_of, failure_of, faults, listed, result_of
from weighbridge.engine.api.events import BytesDone, HyperparametersRead, Status
from weighbridge.engine.api.requests import Check, Inspect

SHARDS = [shard(number) for number in (1, 2, 3, 4)]


def shard_files(path):
    return [part.file for part in result_of(Inspect(str(path))).parts]


@pytest.mark.parametrize("entry", ["", shard(1), shard(4), INDEX, "config.json"])
def test_the_whole_checkpoint_opens_from_the_folder_or_any_of_its_files(entry, sample):
    assert shard_files(sample / "model" / entry) == SHARDS


def test_the_summary_agrees_with_transformers(sample):
    from transformers import AutoModelForCausalLM

    loaded, report = AutoModelForCausalLM.from_pretrained(sample / "model", output_loading_info=True)
    inspection = result_of(Inspect(str(sample / "model")))
    assert not any(report.values())
    assert inspection.hyperparameters.architecture == type(loaded).__name__
    assert inspection.parameters == loaded.num_parameters()
    assert inspection.bytes_by_dtype == {"bfloat16": 2 * loaded.num_parameters()}
    shapes = {name: tuple(tensor.shape) for name, tensor in loaded.state_dict().items()}
    assert {name: tensor.shape for name, tensor in listed(sample / "model").items()} == shapes


def test_progress_comes_in_order_and_counts_every_byte(sample):
    events = [event for event in events_of(Inspect(str(sample / "model"))) if not isinstance(event, Status)]
    each_part = ["ShardStarted", "BytesDone", "ShardFinished"]
    assert [type(e).__name__ for e in events] == [
        "HyperparametersRead",
        "ShardsPlanned",
        *each_part * 4,
        "TensorsListed",
        "Done",
    ]
    assert isinstance(events[0], HyperparametersRead)
    assert events[0].hyperparameters.hidden == 384
    last = [event for event in events if isinstance(event, BytesDone)][-1]
    assert last.overall_bytes == sum((sample / "model" / name).stat().st_size for name in SHARDS)


def test_sharded_bin_files_open_like_safetensors(model):
    expected = {name: tensor.shape for name, tensor in listed(model).items()}
    weight_map = {}
    for number, name in enumerate(SHARDS, start=1):
        tensors, file = load_file(model / name), f"pytorch_model-{number:05}-of-00004.bin"
        torch.save(tensors, model / file)
        weight_map |= dict.fromkeys(tensors, file)
        (model / name).unlink()
    (model / INDEX).unlink()
    (model / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    assert {name: tensor.shape for name, tensor in listed(model / file).items()} == expected
    assert check(model).findings == ()


def test_one_check_reports_every_broken_shard(model):
    (model / shard(1)).unlink()
    cut(model / shard(2), 5)
    (model / shard(3)).write_bytes(b"something else entirely")
    edit_header(model / shard(4), lambda header: header["model.norm.weight"].update(shape=[3]))
    assert faults(model) == list(
        zip(["part-missing", "file-truncated", "wrong-magic", "wrong-tensor-size"], SHARDS, strict=True)
    )


def test_healthy_shards_are_still_scanned_beside_a_broken_one(model):
    (model / shard(1)).unlink()
    tensors = load_file(model / shard(4))
    tensors["lm_head.weight"][3, 4] = float("inf")
    save_file(tensors, model / shard(4))
    assert faults(model) == [("part-missing", shard(1)), ("inf-values", shard(4))]


def test_bare_shards_are_healthy_and_their_names_reveal_a_missing_one(model):
    (model / INDEX).unlink()
    (model / "config.json").unlink()
    assert check(model).findings == ()
    (model / shard(4)).unlink()
    assert faults(model) == [("part-missing", shard(4))]


def test_look_alikes_and_training_state_are_not_shards(model):
    for name in (f"._{shard(1)}", f"{shard(1)}.tmp", "training_args.bin", "optimizer.pt", "rng_state_0.pth"):
        (model / name).write_bytes(b"not weights")
    assert (shard_files(model), check(model).findings) == (SHARDS, ())


def test_a_second_copy_is_a_separate_checkpoint(model):
    save_file({"w": torch.ones(2)}, model / "consolidated.safetensors")
    assert [(finding.severity, finding.code) for finding in check(model).findings] == [("note", "other-weights")]
    assert shard_files(model) == SHARDS
    assert shard_files(model / "consolidated.safetensors") == ["consolidated.safetensors"]


def test_siblings_are_found_beside_a_link_and_a_dangling_link_is_a_missing_shard(model, tmp_path):
    for number, name in enumerate(SHARDS):
        (model / name).symlink_to((model / name).rename(tmp_path / f"blob{number}"))
    (tmp_path / "blob2").unlink()
    assert faults(model / shard(1)) == [("part-missing", shard(3))]


def test_a_shard_from_another_save_makes_the_index_stale(model):
    shutil.copy(model / shard(2), model / shard(3))
    assert faults(model) == [("stale-index", INDEX)]


@pytest.mark.parametrize("text", ["{", "[]", '{"weight_map": 3}', '{"weight_map": {"w": "../outside.safetensors"}}'])
def test_a_bad_index_is_named_and_the_shards_are_listed_all_the_same(text, model):
    (model / INDEX).write_text(text)
    assert (faults(model), shard_files(model)) == ([("bad-json", INDEX)], SHARDS)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_transformers_cannot_decode_is_read_and_reported(encoding, model):
    from transformers import AutoConfig

    config = model / "config.json"
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    with pytest.raises(OSError, match="not a valid JSON"):
        AutoConfig.from_pretrained(model)
    assert faults(model) == [("config-encoding", "config.json")]
    assert result_of(Inspect(str(model))).hyperparameters.hidden == 384


@pytest.mark.parametrize(
    ("removed", "renamed", "expected"),
    [
        ([INDEX], None, ["index-missing"]),
        (["config.json"], None, ["config-missing"]),
        ([INDEX, *SHARDS[1:]], "model (1).safetensors", ["wrong-file-name"]),
        ([INDEX, *SHARDS[1:]], "model.fp16.safetensors", []),
    ],
)
def test_healthy_weights_that_transformers_will_not_find_get_a_warning(removed, renamed, expected, model):
    for name in removed:
        (model / name).unlink()
    (model / SHARDS[0]).rename(model / (renamed or SHARDS[0]))
    assert [(f.severity, f.code) for f in check(model).findings] == [("warning", code) for code in expected]


def test_in_a_folder_with_both_each_config_opens_its_own_weights(model, sample):
    shutil.copytree(sample / "adapter-sound", model, dirs_exist_ok=True)
    (model / "README.md").touch()
    opened = [result_of(Inspect(str(model / name))) for name in ("config.json", "adapter_config.json", "README.md")]
    assert (
        [check(each.path).kind for each in opened] == [each.kind for each in opened] == ["model", "adapter", "adapter"]
    )


def test_a_clone_without_git_lfs_shows_its_three_pointers():
    expected = [("lfs-pointer", f"model-0000{number}-of-00002.safetensors") for number in range(3)]
    assert faults(shared_sample("gpt-oss-20b-pointers")) == expected


def test_a_folder_with_no_weights_points_to_those_inside_it(sample):
    finding = failure_of(Check(str(sample)))
    assert (finding.code, finding.remedy) == (
        "cannot-open",
        "Open a folder inside it: adapter-broken, adapter-sound, model.",
    )


def edit_json(path, edit):
    value = json.loads(path.read_text())
    edit(value)
    path.write_text(json.dumps(value))


def test_an_index_that_points_to_the_wrong_shard_offers_a_rebuild(model):
    edit_json(model / INDEX, lambda index: index["weight_map"].update({"lm_head.weight": shard(1)}))
    (finding,) = check(model).findings
    assert (finding.code, finding.tensor, "consolidate" in finding.remedy) == ("stale-index", "lm_head.weight", True)


def test_a_wrong_total_size_is_no_fault_but_absent_metadata_is(model):
    edit_json(model / INDEX, lambda index: index["metadata"].update(total_size=1))
    assert check(model).findings == ()
    edit_json(model / INDEX, lambda index: index.pop("metadata"))
    assert faults(model) == [("bad-json", INDEX)]


@pytest.mark.parametrize("entry", ["", shard(2)])
def test_a_stray_single_file_hides_the_shards(entry, model):
    save_file({"w": torch.ones(2)}, model / "model.safetensors")
    assert faults(model / entry) == [("stray-weights", "model.safetensors")]


@pytest.mark.parametrize(("factor", "severity"), [(1, "note"), (2, "error")])
def test_a_tensor_in_two_shards_is_an_error_only_if_the_copies_differ(factor, severity, model):
    name = "model.embed_tokens.weight"
    save_file(load_file(model / shard(3)) | {name: factor * load_file(model / shard(1))[name]}, model / shard(3))
    (finding,) = check(model).findings
    assert (finding.severity, finding.code, finding.file, finding.tensor) == (
        severity,
        "duplicate-tensor",
        shard(3),
        name,
    )
    assert listed(model)[name].file == shard(1)


def test_an_unfinished_download_matters_only_beside_a_missing_shard(model):
    (downloads := model / ".cache/huggingface/download").mkdir(parents=True)
    (downloads / "abc.incomplete").touch()
    assert check(model).findings == ()
    (model / shard(2)).unlink()
    assert "Resume" in check(model).findings[0].remedy


def test_variants_are_separate_checkpoints_and_the_config_may_name_one(tmp_path):
    for variant in ("bf16", "fp16"):
        save_file({"w": torch.ones(2)}, tmp_path / f"model.{variant}.safetensors")
    assert shard_files(tmp_path) == ["model.bf16.safetensors"]
    (tmp_path / "config.json").write_text('{"transformers_weights": "model.fp16.safetensors"}')
    assert shard_files(tmp_path) == ["model.fp16.safetensors"]


def test_each_component_of_a_diffusers_pipeline_is_checked(tmp_path):
    classes = {"unet": "UNet2DModel", "vae": "AutoencoderKL", "scheduler": "DDIMScheduler", "safety_checker": None}
    (tmp_path / "model_index.json").write_text(
        json.dumps({name: ["diffusers", kind] for name, kind in classes.items()})
    )
    (tmp_path / "unet").mkdir()
    save_file({"w": torch.tensor([torch.nan])}, tmp_path / "unet/diffusion_pytorch_model.safetensors")
    assert faults(tmp_path) == [("part-missing", "vae"), ("nan-values", "unet/diffusion_pytorch_model.safetensors")]
    assert (list(listed(tmp_path)), list(listed(tmp_path / "unet"))) == (["unet.w"], ["w"])


def test_checksums_are_verified_wherever_they_came_with_the_files(model, tmp_path):
    def digest(number, kind):
        return hashlib.new(kind, (model / shard(number)).read_bytes()).hexdigest()

    (tmp_path / "blobs").mkdir()
    (model / shard(1)).symlink_to((model / shard(1)).rename(tmp_path / "blobs" / digest(1, "sha256")))
    (model / "checklist.chk").write_text(f"{digest(2, 'md5')}  {shard(2)}\n", "utf-8-sig", newline="\r\n")
    (downloads := model / ".cache/huggingface/download").mkdir(parents=True)
    (downloads / f"{shard(3)}.metadata").write_text(f"{'a' * 40}\n{digest(3, 'sha256')}\n1.0\n")
    assert [(f.code, f.file) for f in check(model, checksums=True).findings] == [("checksum-missing", shard(4))]
    (model / "SHA256SUMS").write_text(f"SHA256 ({shard(4)}) = {digest(4, 'sha256')}\n")
    for name in SHARDS:
        (model / name).write_bytes((model / name).read_bytes()[:-2] + b"\1\1")
    mismatches = [f.file for f in check(model, checksums=True).findings if f.code == "checksum-mismatch"]
    assert (mismatches, faults(model)) == (SHARDS, [])
