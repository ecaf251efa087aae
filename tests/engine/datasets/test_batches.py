from itertools import combinations

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from weighbridge.engine.datasets.batches import Batch, candidates
from weighbridge.engine.datasets.collation import Collation
from weighbridge.engine.datasets.lengths import Lengths, pack
from weighbridge.engine.datasets.summary import summarise


def lengths_of(pairs):
    return Lengths(np.array(sorted((pack(max(pair), min(pair), 0) for pair in pairs), reverse=True)))


@settings(max_examples=200)
@given(
    pairs=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=7),
    collation=st.builds(Collation, st.integers(1, 3), st.integers(2, 10), st.sampled_from([1, 4]), st.booleans()),
)
def test_the_candidates_occur_and_no_batch_that_occurs_is_larger(pairs, collation):
    examples = pairs if collation.has_pairs else [pair[:1] for pair in pairs]
    shapes = set()
    for size in {min(collation.batch, len(examples)), len(examples) % collation.batch} - {0}:
        for batch in combinations(examples, size):
            lengths = [min(length, collation.limit_tokens) for example in batch for length in example]
            tokens = next(each for each in range(max(lengths), 20) if each % collation.multiple == 0)
            shapes.add((size, tokens, min(lengths) < tokens))
    found = {(each.examples, each.tokens, each.is_padded) for each in candidates(lengths_of(examples), collation)}
    assert found <= shapes
    for size, tokens, is_padded in shapes:
        is_covered = any(size <= each[0] and tokens <= each[1] and is_padded == each[2] for each in found)
        assert is_covered or (is_padded and size < collation.batch)


def test_an_unpadded_batch_that_a_shuffle_would_never_make_is_not_a_candidate():
    short = [(number % 500 + 1,) for number in range(20_000)]
    rare, common = (candidates(lengths_of(short + [(900,)] * count), Collation(4, 600)) for count in (4, 4000))
    assert [(each.tokens, each.is_padded) for each in rare] == [(600, True)]
    assert [(each.tokens, each.is_padded) for each in common] == [(600, True), (600, False)]


def test_the_summary_is_numpys():
    lengths = np.random.default_rng(0).integers(1, 3000, 777)
    data = summarise("a", lengths_of([(each,) for each in lengths]), 2048, 0, Batch((1,), 1, 1))
    assert (
        list(data.percentiles.values()) == np.percentile(lengths, [0, 50, 90, 99, 100], method="inverted_cdf").tolist()
    )
    ends, counts = zip(*data.histogram, strict=True)
    assert list(counts) == np.histogram(lengths, np.array([0, *ends]) + 0.5)[0].tolist() and sum(counts) == 777
    assert (data.cut_examples, data.cut_tokens) == (sum(lengths > 2048), sum(lengths - lengths.clip(max=2048)))
