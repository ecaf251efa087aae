"""Combines an adapter's tokenizer files with its base model's, as a merged model has them."""

from fnmatch import fnmatch

from weighbridge.engine.checkpoints.file_names import TOKENIZER_FILES
from weighbridge.engine.checkpoints.tokenizer_files import GENERATION_CONFIG, TokenizerFiles

TAKEN_FROM_THE_ADAPTER = (*TOKENIZER_FILES, GENERATION_CONFIG, "*processor_config.json")


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def replaced_patterns(adapter: TokenizerFiles) -> tuple[str, ...]:
    """Return the patterns of the base model's files that the adapter's supersede, even under other names.

    The files of two tokenizers must not mix: the base's tokenizer.json would override the adapter's vocab.json.
    """
    return TOKENIZER_FILES if adapter.has_vocabulary else ("chat_template.*",) if adapter.chat_template else ()


def combined_tokenizer(adapter: TokenizerFiles, base: TokenizerFiles) -> TokenizerFiles:
    """Return the adapter's files together with those of the base model that it does not replace."""
    replaced = replaced_patterns(adapter)
    paths = {name: path for name, path in base.paths.items() if not _matches(name, replaced)}
    paths |= {name: path for name, path in adapter.paths.items() if _matches(name, TAKEN_FROM_THE_ADAPTER)}
    combined = TokenizerFiles(base.folder, paths)
    combined.chat_template = adapter.chat_template or base.chat_template
    return combined
