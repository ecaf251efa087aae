"""Tests of the adapter formats other than PEFT's, on files built from each format's description."""

import json

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from support.adapters import load_model, logits_of
from support.jobs import check, listed, result_of
from weighbridge.engine.api.requests import Merge

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((4, 32), np.float32), RANDOM.standard_normal((16, 4), np.float32) / 100
PATH = "down_blocks.1.attentions.0.to_q"


def write_gguf(path, tensors, architecture="llama", **fields):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in fields.items():
        (writer.add_string if isinstance(value, str) else writer.add_float32)(key, value)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    return path


def kohya(folder, a, b, alpha=2):
    name = f"lora_unet_{PATH.replace('.', '_')}"
    tensors = {f"{name}.lora_down.weight": a, f"{name}.lora_up.weight": b, f"{name}.alpha": np.array(alpha, "f2")}
    save_file(tensors, folder / "style.safetensors")


def diffusers(folder, a, b):
    metadata = {"lora_adapter_metadata": json.dumps({"unet.r": 4, "unet.lora_alpha": 12})}
    tensors = {f"unet.{PATH}.lora_A.weight": a, f"unet.{PATH}.lora_B.weight": b}
    save_file(tensors, folder / "pytorch_lora_weights.safetensors", metadata)


def older_diffusers(folder, a, b):
    name = f"unet.{PATH.replace('to_q', 'processor.to_q_lora')}"
    save_file({f"{name}.down.weight": a, f"{name}.up.weight": b}, folder / "old.safetensors")


def mlx(folder, a, b):
    for file in ("adapters.safetensors", "0000100_adapters.safetensors"):
        save_file({f"{PATH}.lora_a": a.T.copy(), f"{PATH}.lora_b": b.T.copy()}, folder / file)
    config = {"fine_tune_type": "lora", "num_layers": 1, "lora_parameters": {"rank": 4, "scale": 20.0}}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def llama_cpp(folder, a, b):
    tensors = {"blk.1.attn_q.weight.lora_a": a, "blk.1.attn_q.weight.lora_b": b}
    write_gguf(folder / "lora.gguf", tensors, **{"general.type": "adapter", "adapter.lora.alpha": 32.0})


def base_for(write, folder, shape):
    folder.mkdir()
    if write is llama_cpp:
        return write_gguf(folder / "base.gguf", {"blk.1.attn_q.weight": np.ones(shape, "f4")})
    save_file({f"{PATH}.weight": np.ones(shape, "f4")}, folder / "diffusion_pytorch_model.safetensors")
    return folder


def errors(path, **options):
    return [each.code for each in check(path, **options).findings if each.severity != "note"]


FORMATS = [
    (kohya, "kohya", 0.5),
    (diffusers, "diffusers", 3),
    (older_diffusers, "diffusers", 1),
    (mlx, "mlx", 20),
    (llama_cpp, "gguf", 8),
]


@pytest.mark.parametrize(("write", "name", "scale"), FORMATS)
def test_each_format_is_read_at_its_own_scale_and_matched_with_its_base(write, name, scale, tmp_path):
    (folder := tmp_path / "adapter").mkdir()
    write(folder, A, B)
    report = check(folder, base=str(base_for(write, tmp_path / "base", (16, 32))))
    (size,) = report.adapter.modules
    assert (report.kind, report.adapter.format, report.adapter.applied_count, size.scale) == ("adapter", name, 1, scale)
    assert size.relative == pytest.approx(scale * np.linalg.norm(B @ A) / np.sqrt(16 * 32), rel=1e-5)
    assert {(tensor.layer, tensor.module) for tensor in listed(folder).values()} == {(1, size.module)}
    assert errors(folder) == []
    assert errors(folder, base=str(base_for(write, tmp_path / "other", (32, 16)))) == ["base-shape-mismatch"]
    assert errors(folder, runtime="vllm") == ["runtime-refuses"]


@pytest.mark.parametrize("write", [each[0] for each in FORMATS])
@pytest.mark.parametrize(
    ("b", "code"), [(B * np.nan, "nan-values"), (B * 0, "untrained"), (B[:, :3].copy(), "rank-mismatch")]
)
def test_faulty_factors_are_found_in_each_format(write, b, code, tmp_path):
    write(tmp_path, A, b)
    assert errors(tmp_path) == [code]


def test_a_gguf_adapter_is_refused_on_a_base_of_another_architecture(tmp_path):
    llama_cpp(tmp_path, A, B)
    base = write_gguf(tmp_path / "qwen.gguf", {"blk.1.attn_q.weight": np.ones((16, 32), "f4")}, "qwen2")
    assert errors(tmp_path / "lora.gguf", base=str(base)) == ["base-shape-mismatch"]


def test_an_mlx_adapter_merges_to_the_same_logits_as_the_equivalent_peft_adapter(plain, tmp_path):
    (folder := tmp_path / "mlx").mkdir()
    tensors = {
        name.removeprefix("base_model.model.").removesuffix(".weight").lower(): tensor.T.contiguous().numpy()
        for name, tensor in plain.tensors.items()
    }
    save_file(tensors, folder / "adapters.safetensors")
    assert errors(folder) == ["config-missing"]
    (folder / "adapter_config.json").write_text(json.dumps({"lora_parameters": {"rank": 4, "scale": 2.0}}))
    result_of(Merge(str(folder), str(tmp_path / "out"), str(plain.base)))
    torch.testing.assert_close(logits_of(load_model(tmp_path / "out")), plain.logits, atol=1e-4, rtol=0)
