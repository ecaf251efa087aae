"""Compares the size of a tokenizer with the number of rows in the embedding."""

from collections.abc import Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.tokenizer_files import GENERATION_CONFIG, TOKENIZER_CONFIG, TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.reading import read_text
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import SampleChat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import as_ids
from weighbridge.engine.checkpoints.tokenizer_files.vocabularies import Vocabulary
from weighbridge.engine.util.units import plural

from .usage import is_spare, listed, tokens_in_every_chat

_ROLES_IN_USE = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token")
_GENERATION_INPUTS = ("pad_token_id", "decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id")
_MIN_SHARE_OF_ROWS = 0.9  # An embedding is padded by a few per cent at most.


def tokens_past_embedding(files: TokenizerFiles, chat: SampleChat, rows: int) -> Iterator[Finding]:
    """Report the tokens that have no row: an error if ordinary use produces one, and a note if they are all spare."""
    tokens, vocabulary = files.tokens, files.vocabulary
    if not (tokens and isinstance(vocabulary, Vocabulary) and tokens.size > rows):
        return
    past = sorted((text for text, token_id in tokens.ids.items() if token_id >= rows), key=tokens.ids.__getitem__)
    in_use = tokens_in_every_chat(files, chat) | {files.special_tokens.get(role) for role in _ROLES_IN_USE}
    declared, template = set(files.extra_special_tokens), files.chat_template or ""

    def severity_of(text: str) -> Severity:
        if text in in_use or not (token := tokens.added.get(text)):
            return "error"
        if is_spare(token):
            return "note"
        return "error" if not token.is_special or text in declared or text in template else "warning"

    severities = set(map(severity_of, past))
    severity: Severity = "error" if "error" in severities else "warning" if "warning" in severities else "note"
    message = (
        f"The tokenizer has {tokens.size:,} tokens, but the embedding has {plural(rows, 'row')}. "
        f"An input with {listed(past)} fails with an IndexError, or a device-side assert on a GPU."
    )
    if severity == "note":
        remedy = "No action is needed unless you use such a token: it is a placeholder, which text does not produce."
    elif not all(text in tokens.added for text in past):
        remedy = "The tokenizer may be another model's. Use the one that these weights were trained with."
    else:
        remedy = (
            f"Call model.resize_token_embeddings({tokens.size}), train the new rows and save them. "
            "If the model was never trained on these tokens, use the tokenizer from before they were added."
        )
    in_vocabulary = past[0] in vocabulary.ids or any(entry["content"] == past[0] for entry in vocabulary.added)
    file = vocabulary.file if in_vocabulary else _file_that_adds(files, past[0])
    yield Finding(severity, Code.TOKENS_PAST_EMBEDDING, file, message, remedy)


def _file_that_adds(files: TokenizerFiles, text: str) -> str:
    is_legacy = files.reads_legacy_files and text in files.read_json("added_tokens.json")
    return "added_tokens.json" if is_legacy else TOKENIZER_CONFIG


def short_vocabulary(files: TokenizerFiles, rows: int) -> Iterator[Finding]:
    """Report a vocabulary of one token a line that is far smaller than the embedding. Nothing else shows such a cut."""
    tokens, vocabulary = files.tokens, files.vocabulary
    if not (tokens and isinstance(vocabulary, Vocabulary)) or vocabulary.file.endswith(".json"):
        return
    if (count := len(tokens.ids)) < _MIN_SHARE_OF_ROWS * rows and not files.has_custom_code:
        message = (
            f"{vocabulary.file} has {plural(count, 'token')}, but the embedding has {rows:,} rows. "
            "The file may be cut short, or be another model's."
        )
        ends_mid_line = vocabulary.file == "vocab.txt" and not read_text(files.paths["vocab.txt"]).endswith("\n")
        severity: Severity = "error" if ends_mid_line else "warning"
        yield Finding(severity, Code.BAD_TOKENIZER, vocabulary.file, message, "Download or copy the file again.")


def ids_past_embedding(files: TokenizerFiles, rows: int) -> Iterator[Finding]:
    """Report an id without a row that the post-processor or `generate` inserts, unless the vocabulary is the cause."""
    if not (files.tokens and isinstance(vocabulary := files.vocabulary, Vocabulary)) or files.tokens.size > rows:
        return
    if (inserted := max(vocabulary.inserted_ids, default=0)) >= rows:
        message = (
            f"The post_processor in {vocabulary.file} adds the id {inserted} to every text, but the embedding has "
            f"{plural(rows, 'row')}. That gives an IndexError, unless the tokenizer's class replaces this step."
        )
        remedy = "Give the post_processor's special tokens the ids that they have in the vocabulary."
        yield Finding("warning", Code.TOKENS_PAST_EMBEDDING, vocabulary.file, message, remedy)
    settings = files.read_json(GENERATION_CONFIG)
    if key := next((key for key in _GENERATION_INPUTS if max(as_ids(settings.get(key)), default=0) >= rows), None):
        message = (
            f"{key} is {settings[key]}, but the embedding has {plural(rows, 'row')}. "
            "generate() fails with an IndexError when it gives the model that token."
        )
        remedy = f"Set {key} to the id that the tokenizer has for that token."
        yield Finding("warning", Code.TOKENS_PAST_EMBEDDING, GENERATION_CONFIG, message, remedy)
