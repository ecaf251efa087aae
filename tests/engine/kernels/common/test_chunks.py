import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import ChunkPolicy, auto_mlp_tokens, split


def chosen(policy, tokens):
    return policy.choose(tokens, hidden=4096, auto=512, working_bytes=lambda chunk: 1000 + 10 * chunk)


@given(st.integers(0, 5000), st.integers(1, 6000))
def test_chunks_cover_the_tokens_and_only_the_last_is_smaller(tokens, chunk_tokens):
    chunks = [range(tokens)[rows] for rows in split(tokens, chunk_tokens)]
    assert [token for chunk in chunks for token in chunk] == list(range(tokens))
    assert all(len(chunk) == chunk_tokens for chunk in chunks[:-1])
    assert all(0 < len(chunk) <= chunk_tokens for chunk in chunks)


def test_a_dry_run_shortens_only_the_loops_that_ask_for_it():
    chunks = [slice(0, 4), slice(4, 8), slice(8, 10)]
    with dry_run.on_device("cuda"):
        assert list(split(10, 4)) == chunks
        assert list(dry_run.first_if_dry_run(chunks)) == chunks[:1]
    assert list(dry_run.first_if_dry_run(chunks)) == chunks


@given(st.integers(1, 5000), st.integers(1010, 100_000))
def test_a_budget_gives_the_most_tokens_that_fit(tokens, budget_bytes):
    chunk_tokens = chosen(ChunkPolicy(budget_bytes=budget_bytes), tokens)
    assert 1000 + 10 * chunk_tokens <= budget_bytes
    assert chunk_tokens == tokens or 1000 + 10 * (chunk_tokens + 1) > budget_bytes


@pytest.mark.parametrize(
    ("policy", "tokens", "expected"),
    [
        (ChunkPolicy(300), 1000, 300),
        (ChunkPolicy(300), 20, 20),
        (ChunkPolicy(), 1000, 512),
        (ChunkPolicy("auto"), 100, 100),
        (ChunkPolicy("arctic"), 16384, 4096),
        (ChunkPolicy("arctic"), 10000, 3334),
        (ChunkPolicy("arctic"), 100, 100),
        (ChunkPolicy(budget_bytes=1999), 1000, 99),
        (ChunkPolicy(budget_bytes=1010), 1000, 1),
        (ChunkPolicy(budget_bytes=10**9), 1000, 1000),
    ],
)
def test_each_policy_gives_its_chunk(policy, tokens, expected):
    assert chosen(policy, tokens) == expected


def test_a_budget_below_one_token_states_the_minimum():
    with pytest.raises(ValueError, match="minimum here is 1,010 bytes"):
        chosen(ChunkPolicy(budget_bytes=1009), 1000)


@pytest.mark.parametrize("arguments", [(0,), (-4,), (2.5,), (True,), ("fast",), (64, 1 << 20)])
def test_an_invalid_policy_is_refused_at_once(arguments):
    with pytest.raises(ValueError, match="chunk_tokens"):
        ChunkPolicy(*arguments)


def test_auto_takes_more_tokens_for_a_narrow_mlp_and_on_a_gpu():
    llama_8b, tiny = 4096 * 14336, 64 * 256
    assert [auto_mlp_tokens(size, torch.bfloat16, "cpu") for size in (llama_8b, tiny)] == [512, 8192]
    assert auto_mlp_tokens(llama_8b, torch.bfloat16, "cuda") == 2048
