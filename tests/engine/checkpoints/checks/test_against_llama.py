import struct

import pytest

from support.jobs import check, failure_of, result_of
from support.llamas import meta_weights, write_ggml, write_gguf, write_meta
from weighbridge.engine.api.requests import Consolidate, Diff


def found(path):
    return [(each.code, each.tensor) for each in check(path, against_config=True).findings]


def without(name):
    return {key: values for key, values in meta_weights().items() if key != name}


def test_healthy_checkpoints_pass_and_a_gguf_may_tie_its_head(tmp_path):
    assert found(write_meta(tmp_path / "meta", [meta_weights(kv_heads=2)], n_kv_heads=2)) == []
    assert found(write_ggml(tmp_path / "x.bin", meta_weights(), 2)) == []
    assert found(*write_gguf(tmp_path / "x.gguf", without("output.weight"))) == []


@pytest.mark.parametrize(
    ("weights", "describe", "expected"),
    [
        (without("layers.1.feed_forward.w3.weight"), lambda _: None, ("tensors-missing", "blk.1.ffn_up.weight")),
        (meta_weights(), lambda writer: writer.add_block_count(3), ("tensors-missing", "blk.2.attn_norm.weight")),
        (
            meta_weights(),
            lambda writer: writer.add_feed_forward_length(96),
            ("shape-mismatch", "blk.0.ffn_gate.weight"),
        ),
    ],
)
def test_a_gguf_that_differs_from_its_header_is_reported(weights, describe, expected, tmp_path):
    assert found(*write_gguf(tmp_path / "x.gguf", weights, describe=describe)) == [expected]


def test_an_unknown_architecture_is_reported_as_unchecked(tmp_path):
    assert found(*write_gguf(tmp_path / "x.gguf", meta_weights(), "unheard-of")) == [("config-unchecked", None)]


@pytest.mark.parametrize(
    ("weights", "params", "code"),
    [
        (without("output.weight"), {}, "output-layer-missing"),
        (meta_weights(), {"n_heads": 5}, "shape-mismatch"),
        (meta_weights(), {"rope_theta": "1000000"}, "shape-mismatch"),
    ],
)
def test_a_meta_checkpoint_that_contradicts_its_params_is_not_consolidated(weights, params, code, tmp_path):
    source = write_meta(tmp_path / "meta", [weights], **params)
    assert [each for each, _ in found(source)] == [code]
    assert failure_of(Consolidate(str(source), str(tmp_path / "out"), against_config=False)).code == code


def test_a_diff_takes_the_number_of_heads_from_the_side_that_states_it(tmp_path):
    (write_meta(tmp_path / "meta", [meta_weights()]) / "params.json").unlink()
    (path,) = write_gguf(tmp_path / "x.gguf", meta_weights())
    assert result_of(Diff(str(tmp_path / "meta"), str(path))).counts == {"same": 21}


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [(1, 128, ("shape-mismatch", "tok_embeddings.weight")), (4, 1, ("tensors-unused", "layers.1.attention.wq.weight"))],
    ids=["n_embd", "n_layer"],
)
def test_a_ggml_file_that_differs_from_its_header_is_reported(field, value, expected, tmp_path):
    data = bytearray((path := write_ggml(tmp_path / "x.bin", meta_weights())).read_bytes())
    struct.pack_into("<i", data, 4 + 4 * field, value)
    path.write_bytes(data)
    assert found(path) == [expected]


def test_a_ggml_file_needs_a_row_for_each_token(tmp_path):
    weights = meta_weights()
    weights["tok_embeddings.weight"] = weights["tok_embeddings.weight"][:-1]
    assert found(write_ggml(tmp_path / "x.bin", weights)) == [("shape-mismatch", "tok_embeddings.weight")]
