"""Writes a merged model's tokenizer, chat template and generation config, preferring the adapter's to the base's."""

from pathlib import Path
from typing import Any

from weighbridge.engine.checkpoints.file_names import COMPANION_FILES, TOKENIZER_FILES
from weighbridge.engine.checkpoints.tokenizer_files import CHAT_TEMPLATE_FILE, TokenizerFiles
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.shards import write_json

_GENERATION_CONFIG = "generation_config.json"


def write_tokenizer_files(adapter_folder: Path, base_folder: Path, folder: Path, config: dict[str, Any]) -> None:
    """Copy the tokenizer and the other auxiliary files into `folder`. If the EOS token changes, update `config` too."""
    adapter, base = TokenizerFiles(adapter_folder), TokenizerFiles(base_folder)
    # The files of two tokenizers must not mix: the base's tokenizer.json would override the adapter's vocab.json.
    from_base = tuple(each for each in COMPANION_FILES if not (adapter.has_vocabulary and each in TOKENIZER_FILES))
    copy_companions(base_folder, folder, from_base)
    copy_companions(adapter_folder, folder, (*TOKENIZER_FILES, _GENERATION_CONFIG))
    written = TokenizerFiles(folder)
    preferred = adapter if adapter.normalised_chat_template else base
    if (template := preferred.normalised_chat_template) and template != written.normalised_chat_template:
        (folder / CHAT_TEMPLATE_FILE).write_text(preferred.chat_template or "", encoding="utf-8")
    eos_token = adapter.eos_token
    if eos_token is not None and eos_token != base.eos_token and (eos_id := written.id_of(eos_token)) is not None:
        _set_eos_token_id(written, config, eos_id)


def _set_eos_token_id(written: TokenizerFiles, config: dict[str, Any], eos_id: int) -> None:
    """Set the model config's EOS id, and make it the first of the generation config's stop tokens."""
    config["eos_token_id"] = eos_id
    if isinstance(text_config := config.get("text_config"), dict):
        text_config["eos_token_id"] = eos_id
    if generation := written.read_json(_GENERATION_CONFIG):
        old = generation.get("eos_token_id")
        other_ids = [each for each in (old if isinstance(old, list) else [old]) if each not in (None, eos_id)]
        write_json(written.folder / _GENERATION_CONFIG, generation | {"eos_token_id": [eos_id, *other_ids]})
