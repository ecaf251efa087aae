"""A merged model's small files: the adapter's tokenizer and template where it has them, and configs that agree."""

from pathlib import Path
from typing import Any

from weighbridge.engine.adapters.tokenizers import TEMPLATE, TokenizerFiles
from weighbridge.engine.checkpoints.weight_sets import COMPANIONS, TOKENIZER_FILES
from weighbridge.engine.writing.companions import copy_companions
from weighbridge.engine.writing.shards import write_json

_GENERATION = "generation_config.json"


def write_companions(adapter_folder: Path, base_folder: Path, target: Path, config: dict[str, Any]) -> None:
    """Also brings `config` into line with the end-of-text token."""
    own, theirs = TokenizerFiles(adapter_folder), TokenizerFiles(base_folder)
    # The files of two tokenizers must not mix: the base's tokenizer.json would win over the adapter's vocab.json.
    kept = tuple(each for each in COMPANIONS if not (own.has_vocabulary and each in TOKENIZER_FILES))
    copy_companions(base_folder, target, kept)
    copy_companions(adapter_folder, target, (*TOKENIZER_FILES, _GENERATION))
    written = TokenizerFiles(target)
    if (template := own.chat_template or theirs.chat_template) and template != written.chat_template:
        (target / TEMPLATE).write_text((own if own.chat_template else theirs).raw_template or "", encoding="utf-8")

    if own.end_of_text in (None, theirs.end_of_text) or (token := written.id_of(own.end_of_text or "")) is None:
        return
    inner = config.get("text_config")
    for fields in (config, inner) if isinstance(inner, dict) else (config,):
        fields["eos_token_id"] = token
    if generation := written.read(_GENERATION):
        older = generation.get("eos_token_id")
        stops = [
            token,
            *(each for each in (older if isinstance(older, list) else [older]) if each not in (None, token)),
        ]
        write_json(target / _GENERATION, generation | {"eos_token_id": stops})
