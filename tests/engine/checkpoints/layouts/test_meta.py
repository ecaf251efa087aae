import numpy as np
import pytest

from support.jobs import check, faults, values_of
from support.llamas import meta_weights, slices, write_meta


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("columns", [("tok_embeddings", "wo", "w2"), ("wo", "w2")], ids=["llama-2", "llama-3"])
def test_ranks_join_on_the_right_axes(count, columns, tmp_path):
    weights = meta_weights()
    write_meta(tmp_path, slices(weights, count, columns))
    np.testing.assert_equal(
        values_of(tmp_path / f"consolidated.0{count - 1}.pth"), weights | {"rope.freqs": np.ones(8)}
    )
    assert check(tmp_path).findings == ()


def test_heads_that_neighbouring_ranks_repeat_are_kept_once_and_compared(tmp_path):
    weights = meta_weights(kv_heads=2)
    ranks, halves = slices(weights, 4), slices(weights, 2)
    for rank, part in enumerate(ranks):
        part |= {name: values.copy() for name, values in halves[rank // 2].items() if ".wk." in name or ".wv." in name}
    np.testing.assert_equal(values_of(write_meta(tmp_path, ranks, n_kv_heads=2)), weights | {"rope.freqs": np.ones(8)})
    assert check(tmp_path).findings == ()
    ranks[3]["layers.1.attention.wv.weight"][0, 0] += 1
    assert faults(write_meta(tmp_path, ranks, n_kv_heads=2)) == [("parts-disagree", "consolidated.03.pth")]


def test_norms_that_differ_slightly_get_a_note(tmp_path):
    ranks = slices(meta_weights(), 2)
    ranks[1]["norm.weight"] *= 1.001
    assert [(f.severity, f.tensor) for f in check(write_meta(tmp_path, ranks)).findings] == [("note", "norm.weight")]


def test_the_widths_reveal_a_missing_last_rank(tmp_path):
    (finding,) = check(write_meta(tmp_path, slices(meta_weights(), 2)[:1])).findings
    assert finding.message == "Found 1 of 2 shards. consolidated.01.pth is missing."


def test_the_params_of_another_model_are_a_shape_mismatch(tmp_path):
    assert faults(write_meta(tmp_path, [meta_weights()], n_layers=32)) == [("shape-mismatch", "params.json")]
