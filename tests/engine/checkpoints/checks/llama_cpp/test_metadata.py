import pytest

from support.gguf_cases import (
    BLOCK,
    BPE,
    CASES,
    METADATA,
    SHAPES,
    Case,
    errors_in_header,
    findings_in_header,
    in_blocks,
    write_case,
)
from support.jobs import check, failure_of
from support.llama_cpp import write_header
from support.llamas import meta_weights, write_gguf
from weighbridge.engine.api.requests import Consolidate

MTP = {"block_count": 3, "nextn_predict_layers": 1}
MTP_BLOCK = in_blocks(BLOCK | {"nextn.eh_proj": (48, 96), "nextn.enorm": (48,), "nextn.hnorm": (48,)}, [2])


def verdict(path):
    return [(each.severity, each.code) for each in findings_in_header(path)]


@pytest.mark.parametrize("name", CASES)
def test_each_cause_is_one_error_that_names_it(name, tmp_path):
    errors, expected = errors_in_header(write_case(CASES[name], tmp_path)), CASES[name].error
    assert [code for code, _ in errors] == list(expected[:1])
    assert all(expected[1] in message for _, message in errors), errors


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"tokenizer.ggml.scores": [0.0] * 261}, [("warning", "bad-tokenizer")]),
        ({"tokenizer.ggml.scores": None}, [("warning", "bad-tokenizer")]),
        ({"tokenizer.ggml.eos_token_id": 260}, [("warning", "bad-tokenizer")]),
        ({"tokenizer.ggml.model": "unheard-of"}, [("warning", "bad-tokenizer")]),
        (BPE | {"tokenizer.ggml.pre": None}, [("warning", "bad-tokenizer")]),
        ({"tokenizer.ggml.eos_token_id": 259, "tokenizer.ggml.padding_token_id": 2**32 - 1}, []),
    ],
)
def test_a_tokenizer_that_loads_but_may_split_or_stop_wrongly_is_a_warning(metadata, expected, tmp_path):
    assert verdict(write_case(Case(metadata=metadata), tmp_path)) == expected


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        (MTP_BLOCK, []),
        (MTP_BLOCK | in_blocks(dict.fromkeys(BLOCK)), []),
        ({}, [("warning", "layers-promised")]),
        (MTP_BLOCK | {"blk.2.nextn.enorm.weight": None}, [("error", "tensors-missing")]),
    ],
    ids=["with the model", "by itself", "dropped", "incomplete"],
)
def test_a_block_for_multi_token_prediction_is_counted_in_the_block_count(shapes, expected, tmp_path):
    metadata = MTP | {
        "expert_feed_forward_length": 8,
        "attention.sliding_window": 8,
        "attention.sliding_window_pattern": 2,
    }
    assert verdict(write_case(Case("mimo2", metadata, shapes | {"output.weight": (260, 48)}), tmp_path)) == expected


def test_a_bias_that_one_block_lacks_is_missing_although_llama_cpp_would_load_the_model(tmp_path):
    (finding,) = findings_in_header(write_case(Case("qwen2", {}, {"blk.0.attn_q.bias": (48,)}), tmp_path))
    assert (finding.code, finding.tensor) == ("tensors-missing", "blk.1.attn_q.bias")


@pytest.mark.parametrize(
    ("architecture", "metadata", "shapes"),
    [
        ("clip", {"vision.block_count": 2}, {"v.blk.0.attn_q.weight": (8, 8), "mm.0.weight": (8, 8)}),
        ("controlvector", {"layer_count": 2}, {"direction.1": (8,)}),
        ("flux", {}, {"double_blocks.0.img_attn.qkv.weight": (24, 8)}),
        ("whisper", {"block_count": 4}, {"encoder.blocks.0.attn.query.weight": (8, 8)}),
        ("qwen3", {}, {"model.layers.0.mlp.up_proj.weight": (8, 8)}),
        ("", {"general.type": "imatrix"}, {"blk.0.attn_q.weight.in_sum2": (8,), "token_embd.weight.counts": (1,)}),
        ("unheard-of", METADATA | {"embedding_length": 7}, SHAPES),
    ],
)
def test_other_kinds_of_file_are_noted_as_unchecked(architecture, metadata, shapes, tmp_path):
    assert verdict(write_header(tmp_path / "x.gguf", architecture, metadata, shapes)) == [("note", "config-unchecked")]


def test_an_adapter_is_not_taken_for_a_model_that_lacks_tensors(tmp_path):
    shapes = {"blk.0.attn_q.weight.lora_a": (2, 48), "blk.0.attn_q.weight.lora_b": (48, 2)}
    assert verdict(write_header(tmp_path / "x.gguf", "llama", {"general.type": "adapter"}, shapes)) == []


def test_an_unknown_architecture_that_lacks_a_block_gets_only_a_warning(tmp_path):
    path = write_case(Case("unheard-of", {"block_count": 3}), tmp_path)
    assert verdict(path) == [("warning", "tensors-missing"), ("note", "config-unchecked")]


def test_a_model_with_its_vision_encoder_inside_gets_only_a_warning(tmp_path):
    path = write_case(Case("gemma3", {}, {"v.blk.0.attn_q.weight": (8, 8)}), tmp_path)
    assert verdict(path) == [("warning", "tensors-unused")]


def test_a_language_model_must_name_its_architecture(tmp_path):
    assert verdict(write_case(Case(""), tmp_path)) == [("error", "bad-metadata")]


@pytest.mark.parametrize("value", ["text", -1.5, True, [[1]], ["a", "b"], [1.5, 2.5], [-1, -1], 0, 2**32 - 1])
def test_any_value_of_any_key_gives_findings_and_no_exception(value, tmp_path):
    keys = [*METADATA, "expert_count", "nextn_predict_layers", "attention.key_length_swa"]
    for key in keys:
        findings = findings_in_header(write_case(Case(metadata={key: value}), tmp_path))
        assert all(each.file == "model.gguf" and each.remedy for each in findings)


@pytest.mark.parametrize(("metadata", "code"), [(METADATA, "vocabulary-only"), ({}, "no-tensors")])
def test_a_file_without_tensors_is_one_error_and_is_not_consolidated(metadata, code, tmp_path):
    path = write_header(tmp_path / "x.gguf", "llama", metadata, {})
    assert [each.code for each in check(path, against_config=True).findings] == [code]
    assert failure_of(Consolidate(str(path), str(tmp_path / "out"))).code == code


def test_shards_are_compared_with_the_first_one_s_metadata_and_only_if_all_are_there(tmp_path):
    files = write_gguf(tmp_path / "m.gguf", meta_weights(), split_max_tensors=8, small_first_shard=True)
    assert check(files[-1], against_config=True).findings == ()
    files[-1].unlink()
    assert [each.code for each in check(files[0], against_config=True).findings] == ["part-missing"]
