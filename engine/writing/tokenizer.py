"""Writes a vocabulary as a tokenizer that transformers loads."""

from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from weighbridge.engine.checkpoints.convert.vocabulary import Vocabulary

from .shards import write_json

_LLAMA_3_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA_3_PRE_TOKENIZERS = ("llama-bpe", "llama3", "llama-v3")
KNOWN_PRE_TOKENIZERS = (None, *_LLAMA_3_PRE_TOKENIZERS, "smollm", "starcoder", "gpt-2")


def write_tokenizer(vocabulary: Vocabulary, folder: Path) -> None:
    """Write tokenizer.json and tokenizer_config.json into `folder`."""
    tokens = vocabulary.tokens
    ids = {token: number for number, token in reversed(list(enumerate(tokens)))}
    tokenizer = (_byte_level_tokenizer if vocabulary.pre_tokenizer else _sentencepiece_tokenizer)(
        vocabulary, ids, _merges(vocabulary, ids)
    )
    tokenizer.add_special_tokens([AddedToken(tokens[n], normalized=False, special=True) for n in vocabulary.special])
    tokenizer.add_tokens([AddedToken(tokens[n], normalized=False) for n in vocabulary.added])
    special_ids = {
        "bos_token": vocabulary.bos,
        "eos_token": vocabulary.eos,
        "pad_token": vocabulary.pad,
        "unk_token": vocabulary.unknown,
    }
    special_tokens = {
        key: tokens[number]
        for key, number in special_ids.items()
        if number in range(len(tokens)) and number is not None
    }
    if vocabulary.adds_bos and "bos_token" in special_tokens:
        bos = {"id": "bos", "ids": [vocabulary.bos], "tokens": [special_tokens["bos_token"]]}
        tokenizer.post_processor = processors.TemplateProcessing(
            single="bos $A", pair="bos $A bos:1 $B:1", special_tokens=[bos]
        )
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    template = {"chat_template": vocabulary.chat_template} if vocabulary.chat_template else {}
    write_json(
        folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast", **special_tokens, **template}
    )


def _merges(vocabulary: Vocabulary, ids: dict[str, int]) -> list[tuple[str, str]]:
    """Return the BPE merges in order of priority. If the vocabulary lists none, derive them from its scores."""
    if vocabulary.merges:
        return [(left, right) for left, _, right in (merge.partition(" ") for merge in vocabulary.merges)]
    scores, special = vocabulary.scores, set(vocabulary.special)
    best_first = sorted(ids, key=lambda token: (-scores[ids[token]] if scores else 0, ids[token]))
    pairs = (
        (token[:cut], token[cut:]) for token in best_first if ids[token] not in special for cut in range(1, len(token))
    )
    return [(left, right) for left, right in pairs if left in ids and right in ids]


def _byte_level_tokenizer(vocabulary: Vocabulary, ids: dict[str, int], merges: list[tuple[str, str]]) -> Tokenizer:
    is_llama_3 = vocabulary.pre_tokenizer in _LLAMA_3_PRE_TOKENIZERS
    tokenizer = Tokenizer(models.BPE(ids, merges, ignore_merges=is_llama_3))
    steps: list[pre_tokenizers.PreTokenizer] = [
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not is_llama_3)
    ]
    if is_llama_3:
        steps.insert(0, pre_tokenizers.Split(Regex(_LLAMA_3_SPLIT_PATTERN), "isolated"))
    elif vocabulary.pre_tokenizer in ("smollm", "starcoder"):
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    return tokenizer


def _sentencepiece_tokenizer(vocabulary: Vocabulary, ids: dict[str, int], merges: list[tuple[str, str]]) -> Tokenizer:
    unknown = "<unk>" if "<unk>" in ids else vocabulary.tokens[0]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
    spaces = int(vocabulary.adds_space)
    tokenizer.normalizer = normalizers.Sequence([*[normalizers.Prepend("▁")] * spaces, normalizers.Replace(" ", "▁")])
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", spaces, 0)]
    )
    return tokenizer
