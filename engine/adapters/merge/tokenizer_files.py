"""Writes a merged model's tokenizer, chat template and generation config, preferring the adapter's to the base's."""

from pathlib import Path
from typing import Any

from weighbridge.engine.adapters.tokenizer_files import TAKEN_FROM_THE_ADAPTER, combined_tokenizer, replaced_patterns
from weighbridge.engine.checkpoints.file_names import COMPANION_FILES
from weighbridge.engine.checkpoints.tokenizer_files import CHAT_TEMPLATE_FILE, GENERATION_CONFIG, TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import render_sample_chat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import StopTokens, generates_text, missing_stop_token
from weighbridge.engine.runtime.progress import run_to_end
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.shards import write_json


def write_tokenizer_files(adapter_folder: Path, base_folder: Path, folder: Path, config: dict[str, Any]) -> None:
    """Copy the tokenizer and the other small files into `folder`. If the stop tokens change, update `config` too."""
    adapter, base = TokenizerFiles(adapter_folder), TokenizerFiles(base_folder)
    replaced = replaced_patterns(adapter)
    copy_companions(base_folder, folder, tuple(each for each in COMPANION_FILES if each not in replaced))
    copy_companions(adapter_folder, folder, TAKEN_FROM_THE_ADAPTER)
    combined = combined_tokenizer(adapter, base)
    if combined.chat_template and combined.normalised_chat_template != TokenizerFiles(folder).normalised_chat_template:
        (folder / CHAT_TEMPLATE_FILE).write_text(combined.chat_template, encoding="utf-8")
    written = TokenizerFiles(folder)
    stops = StopTokens.read(written, config)
    if new_ids := _new_stop_ids(written, base, stops, config):
        _set_stop_ids(written, config, stops.file, list(dict.fromkeys([*new_ids, *stops.ids])))


def _new_stop_ids(
    written: TokenizerFiles, base: TokenizerFiles, stops: StopTokens, config: dict[str, Any]
) -> list[int]:
    """List the ids that must be made stop tokens: a changed EOS token, and the token with which a turn ends."""
    ids, eos_token = [], written.eos_token
    if eos_token and eos_token != base.eos_token and written.tokens and eos_token in written.tokens.ids:
        ids.append(written.tokens.ids[eos_token])
    if generates_text(config):
        chat = run_to_end(render_sample_chat(written))  # The checks before the merge have the answer cached.
        if end := missing_stop_token(written, chat, stops):
            ids.append(end.id)
    return ids


def _set_stop_ids(written: TokenizerFiles, config: dict[str, Any], file: str, ids: list[int]) -> None:
    """Put the ids in `file`, which `generate` reads. If that is not the model's config, the config gets the first."""
    value = ids[0] if file == GENERATION_CONFIG or len(ids) == 1 else ids
    config["eos_token_id"] = value
    if isinstance(text_config := config.get("text_config"), dict):
        text_config["eos_token_id"] = value
    if file == GENERATION_CONFIG:
        write_json(written.folder / file, written.read_json(file) | {"eos_token_id": ids})
