import errno
import io
import json
import shutil
import time
from pathlib import Path

import gguf
import numpy as np
import psutil
import pytest
import sentencepiece
import torch
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.files import cut, shard, write_sparse
from support.jobs import check, failure_of, result_of
from support.llamas import TOKENS, gguf_name, meta_logits, meta_weights, slices, write_ggml, write_gguf, write_meta
from support.models import tiny_lm
from weighbridge.app.client.supervisor import Supervisor
from weighbridge.engine import jobs
from weighbridge.engine.api.events import BytesDone, Failed, ShardsPlanned
from weighbridge.engine.api.requests import Consolidate
from weighbridge.engine.jobs.workspace import Workspace

CORPUS = Path(__file__).read_text().splitlines()
TEXT = "def load(weights):  return naïve 1234 ✓\nassert not"


def request(source, target, **options):
    return Consolidate(str(source), str(target), **{"against_config": False} | options)


def assert_logits(folder, expected):
    model, loading_info = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, use_kernels=False
    )
    assert not any(loading_info.values())
    torch.testing.assert_close(model(TOKENS).logits[0], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize(
    "write",
    [
        lambda folder, weights: write_ggml(folder / "x.bin", weights, 2),
        lambda folder, weights: write_meta(folder / "7B", slices(weights, 2)),
        lambda folder, weights: write_gguf(folder / "x.gguf", weights, split_max_tensors=9)[-1],
    ],
    ids=["ggml", "meta", "gguf"],
)
def test_transformers_computes_the_original_logits(write, kv_heads, tmp_path):
    weights = meta_weights(kv_heads=kv_heads)
    written = result_of(request(write(tmp_path, weights), tmp_path / "out", shard_bytes=60_000))
    assert len(written.parts) > 3 and max(part.size_bytes for part in written.parts) < 61_000
    assert_logits(tmp_path / "out", meta_logits(weights))


def test_a_quantised_tied_gguf_with_llama_3s_rope_scaling_gives_the_original_logits(tmp_path):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    bands = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192}
    config = LlamaConfig(
        head_dim=16,
        max_position_embeddings=2**17,
        rope_parameters={"rope_type": "llama3", "rope_theta": 1e4, "factor": 32.0, **bands},
    )
    divisors = 1e4 ** -(torch.arange(8) / 8) / ROPE_INIT_FUNCTIONS["llama3"](config)[0]
    weights = {name: values for name, values in meta_weights().items() if name != "output.weight"}
    divisors_tensor = {"rope_freqs.weight": divisors.numpy()}
    (path,) = write_gguf(tmp_path / "x.gguf", weights | divisors_tensor, quant=gguf.GGMLQuantizationType.Q4_1)
    stored = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors}
    result_of(request(path, tmp_path / "out", dtype="float32", against_config=True))
    assert_logits(tmp_path / "out", meta_logits({name: stored[gguf_name(name)] for name in weights}, divisors=divisors))


def test_assumptions_are_shown_and_can_be_overridden(tmp_path):
    source = write_ggml(tmp_path / "x.bin", meta_weights())
    written = result_of(request(source, tmp_path / "out", overrides=("rope_theta = 50", "rms_norm_eps=1e-2")))
    assert written.assumed == {"max_position_embeddings": 2048}
    assert_logits(tmp_path / "out", meta_logits(meta_weights(), 1e-2, 50))
    for typed in ("rope_base=1", "rope_theta=1,5", "rope_theta"):
        assert failure_of(request(source, tmp_path / "other", overrides=(typed,))).code == "bad-request"


def test_a_tied_bin_model_is_cast_and_keeps_its_small_files(tmp_path):
    model, source = tiny_lm(), tmp_path / "in"
    model.config.save_pretrained(source)
    torch.save(model.state_dict(), source / "pytorch_model.bin")
    (source / "generation_config.json").write_text('{"a": "é"}', "utf-16")
    result_of(request(source, tmp_path / "out", dtype="bfloat16"))
    torch.testing.assert_close(
        load_file(tmp_path / "out/model.safetensors"), dict(model.bfloat16().named_parameters()), rtol=0, atol=0
    )
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == "bfloat16"
    assert (tmp_path / "out/generation_config.json").read_text("utf-8") == '{"a": "é"}'


@pytest.mark.parametrize("kind", ["ggml", "meta", "gguf"])
def test_a_sentencepiece_vocabulary_becomes_the_same_tokenizer(kind, tmp_path):
    proto = io.BytesIO()
    options = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=proto,
        vocab_size=480,
        model_type="bpe",
        byte_fallback=True,
        **options,
    )
    original, weights, ids = (
        sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue()),
        meta_weights(vocabulary=480),
        range(480),
    )
    pieces, scores = [*map(original.id_to_piece, ids)], [*map(original.get_score, ids)]

    def describe(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(pieces)
        writer.add_token_scores(scores)
        writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * 221])

    if kind == "meta":
        source = write_meta(tmp_path / "7B", [weights])
        (tmp_path / "tokenizer.model").write_bytes(proto.getvalue())
    elif kind == "ggml":
        printed = [
            b"",
            b"",
            b"",
            *(bytes([n]) for n in range(256)),
            *(piece.replace("▁", " ").encode() for piece in pieces[259:]),
        ]
        source = write_ggml(tmp_path / "x.bin", weights, 1, b"fmgg", 1, list(zip(printed, scores, strict=True)))
    else:
        (source,) = write_gguf(tmp_path / "x.gguf", weights, describe=describe)
    assert result_of(request(source, tmp_path / "out")).findings == ()
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer(TEXT).input_ids == original.encode(TEXT, add_bos=True)
    assert tokenizer.decode(original.encode(TEXT)) == TEXT


def test_a_byte_level_vocabulary_becomes_the_same_tokenizer(tmp_path):
    original = ByteLevelBPETokenizer()
    original.train_from_iterator(CORPUS, 400, show_progress=False)

    def describe(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list([original.id_to_token(n) for n in range(400)])
        writer.add_token_merges([" ".join(pair) for pair in json.loads(original.to_str())["model"]["merges"]])
        writer.add_chat_template("{{ messages }}")

    result_of(
        request(*write_gguf(tmp_path / "x.gguf", meta_weights(vocabulary=400), describe=describe), tmp_path / "out")
    )
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert (tokenizer(TEXT).input_ids, tokenizer.chat_template) == (original.encode(TEXT).ids, "{{ messages }}")


def test_another_architecture_is_refused_by_name(tmp_path):
    assert (
        "is a qwen2 model"
        in failure_of(request(*write_gguf(tmp_path / "x.gguf", meta_weights(), "qwen2"), tmp_path / "out")).message
    )


def test_the_input_is_never_overwritten_and_an_earlier_output_needs_force(model, tmp_path):
    (tmp_path / "link").symlink_to(model)
    for target in (model, tmp_path, tmp_path / "link", model / shard(2)):
        assert failure_of(request(model / shard(1), target, force=True)).code == "target-is-input"
    (tmp_path / "out").mkdir()
    (tmp_path / "out/thesis.txt").touch()
    assert "would delete thesis.txt" in failure_of(request(model, tmp_path / "out", force=True)).message
    (tmp_path / "out/thesis.txt").rename(tmp_path / "out/model-00001-of-00009.safetensors")
    assert failure_of(request(model, tmp_path / "out")).code == "target-exists"
    result_of(request(model, tmp_path / "out", force=True))
    written = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == written
    assert check(model).findings == ()


def overflowing(model, monkeypatch):
    save_file(load_file(model / shard(4)) | {"model.norm.weight": torch.full((384,), 1e5)}, model / shard(4))


def no_room(model, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _, real=shutil.disk_usage: real(model)._replace(free=1 << 20))


def filling_up(model, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", refuse)


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (overflowing, "overflow"),
        (no_room, "cannot-write"),
        (filling_up, "cannot-write"),
        (lambda model, _: cut(model / shard(3), 1), "file-truncated"),
    ],
)
def test_a_failure_leaves_nothing_behind(damage, code, model, tmp_path, monkeypatch):
    damage(model, monkeypatch)
    assert failure_of(request(model, tmp_path / "new/out", dtype="float16")).code == code
    wait_until_only(tmp_path, model)


def wait_until_only(folder, kept):
    deadline = time.monotonic() + 20
    while list(folder.iterdir()) != [kept]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_byte_that_changes_on_disk_fails_verification(model, tmp_path):
    for event in jobs.run(request(model, tmp_path / "out"), Workspace()):
        if isinstance(event, ShardsPlanned) and event.activity == "Verifying":
            np.memmap(next(tmp_path.glob(".*/new/*.safetensors")), mode="r+")[-1] ^= 1
    assert isinstance(event, Failed) and event.finding.code == "verify-failed"


@pytest.mark.parametrize("killed", [False, True])
def test_cancel_or_a_killed_worker_leaves_nothing_behind(killed, tmp_path):
    source, supervisor = write_sparse(tmp_path / "zeros.safetensors", 1 << 29), Supervisor()
    job = supervisor.submit(request(source, tmp_path / "out"))
    try:
        while not any(
            isinstance(event, BytesDone) and 0 < event.shard_bytes < 1 << 29 for _, event in supervisor.poll(0.1)
        ):
            assert not (tmp_path / "out").exists()
        if killed:
            psutil.Process(supervisor.worker_pid).kill()
        else:
            supervisor.cancel(job)
            for _ in range(50):
                supervisor.poll(0)
        wait_until_only(tmp_path, source)
    finally:
        supervisor.close()


def test_an_override_accepts_a_count_like_16k_and_can_add_rope_scaling(tmp_path):
    source, scaling = write_ggml(tmp_path / "x.bin", meta_weights()), {"rope_type": "linear", "factor": 2.0}
    assert failure_of(request(source, tmp_path / "out", overrides=("rope_theta=0",))).code == "bad-request"
    overrides = ("max_position_embeddings=16k", f"rope_scaling={json.dumps(scaling)}")
    result_of(request(source, tmp_path / "out", overrides=overrides))
    assert json.loads((tmp_path / "out/config.json").read_text())["max_position_embeddings"] == 16384
    assert_logits(tmp_path / "out", meta_logits(meta_weights(), divisors=2))


def test_a_ggufs_padding_token_is_kept(tmp_path):
    def describe(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([f"t{number}" for number in range(288)])
        writer.add_pad_token_id(7)

    result_of(request(*write_gguf(tmp_path / "x.gguf", meta_weights(), describe=describe), tmp_path / "out"))
    assert AutoTokenizer.from_pretrained(tmp_path / "out").pad_token_id == 7
