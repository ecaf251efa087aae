"""Counts the tokens of a batch of examples, as a trainer would make them."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from .examples import BadRecord, Content, Example
from .lengths import MAX_EXAMPLE_TOKENS, pack
from .tokenising import tokenise_batch


def count_tokens(tokenizer: Any, examples: Sequence[Example], *, as_trl: bool) -> Iterator[int]:
    """Tokenise the examples, and yield each one's token counts as a single integer, made by `lengths.pack`.

    With `as_trl`, count as TRL does: end each text with EOS, and count the prompt too, because TRL drops an example
    whose prompt fills the length limit.
    """
    eos = (as_trl and tokenizer.eos_token) or ""
    for (_, has_prompt, options), alike in groupby(examples, _kind):
        group = list(alike)
        sides = zip(*(example.sequences for example in group), strict=True)
        ids = [tokenise_batch(tokenizer, [_ending_with(eos, each) for each in side], options) for side in sides]
        prompts: Sequence[Sequence[int]] = [()] * len(group)
        if as_trl and has_prompt:
            given = [example.prompt for example in group if example.prompt]
            prompts = tokenise_batch(tokenizer, given, options | {"add_generation_prompt": True})
        for prompt, *sequences in zip(prompts, *ids, strict=True):
            if (longer := max(map(len, sequences))) > MAX_EXAMPLE_TOKENS:
                cause = f"has {longer:,} tokens, which is past the limit of {MAX_EXAMPLE_TOKENS:,} in one example"
                raise BadRecord(cause, "Split it into shorter examples.")
            yield pack(longer, min(map(len, sequences)), min(_shared_tokens(prompt, each) for each in sequences))


def _kind(example: Example) -> tuple[type, bool, dict[str, Any]]:
    """Return what examples must have in common to be tokenised in one call."""
    return type(example.sequences[0]), bool(example.prompt), example.options


def _ending_with(eos: str, content: Content) -> Content:
    return content + eos if isinstance(content, str) and not content.endswith(eos) else content


def _shared_tokens(prompt: Sequence[int], sequence: Sequence[int]) -> int:
    """Return how many of the prompt's tokens the sequence starts with.

    That may not be all of them, since the tokenizer can merge the end of the prompt with the start of the answer.
    """
    differences = (index for index, (ours, theirs) in enumerate(zip(prompt, sequence, strict=False)) if ours != theirs)
    return next(differences, min(len(prompt), len(sequence)))
