"""Random examples of a run's length, in the form that each trainer reads."""

from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from weighbridge.engine.training.run import Run

_END = "</s>"
_MAX_WORDS = 1000
"""DPOTrainer takes only text. A tokenizer with a model's whole vocabulary would only be slower to build."""


def random_ids(model: Any, sequences: int, tokens: int) -> Tensor:
    return torch.randint(_vocabulary_size(model), (sequences, tokens), generator=torch.Generator().manual_seed(0))


def tokenizer_for(model: Any) -> Any:
    """Return a tokenizer in which each id's word is that number. The model's own is not needed, and may be absent."""
    words = {str(number): number for number in range(1, min(_vocabulary_size(model), _MAX_WORDS))}
    tokenizer = Tokenizer(models.WordLevel({_END: 0} | words, unk_token=_END))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=_END, pad_token=_END)


def dataset(model: Any, run: Run, examples: int) -> Any:
    """Return a dataset for the run's trainer. TRL's is in memory, so that preparing it writes no cache."""
    sequences = random_ids(model, examples * run.sequences_per_example, run.tokens).tolist()
    if not run.is_trl:
        return [{"input_ids": ids, "labels": ids, "attention_mask": [1] * len(ids)} for ids in sequences]
    from datasets import Dataset  # type: ignore[import-untyped]

    if run.trainer == "sft":
        return Dataset.from_dict({"input_ids": sequences})
    # The prompt and the end of the text are one token each.
    answers = ["".join(f" {number % _MAX_WORDS}" for number in ids[2:]) for ids in sequences]
    return Dataset.from_dict({"prompt": ["1"] * examples, "chosen": answers[::2], "rejected": answers[1::2]})


def _vocabulary_size(model: Any) -> int:
    return len(model.get_input_embeddings().weight)
