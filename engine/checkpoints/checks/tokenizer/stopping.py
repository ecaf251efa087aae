"""Checks that generation stops at the token which ends a turn, and works out the correction if it does not."""

from collections.abc import Iterator
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.tokenizer_files import GENERATION_CONFIG, TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import SampleChat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import (
    StopTokens,
    as_ids,
    config_field,
    end_of_turn_tokens,
    generates_text,
    missing_stop_token,
)
from weighbridge.engine.checkpoints.tokenizer_files.tokens import AddedToken, Tokens
from weighbridge.engine.util.hub_listing import may_be_left_on_the_hub
from weighbridge.engine.util.units import abbreviated_list

_REMEDY = "Run `weighbridge repair`, which puts {id} in eos_token_id."


def stop_token_mismatch(
    files: TokenizerFiles, chat: SampleChat, config: dict[str, Any], rows: int
) -> Iterator[tuple[Finding, list[Correction]]]:
    """Yield at most one finding about the stop tokens, with the changes that fix it."""
    tokens, stops = files.tokens, StopTokens.read(files, config)
    if not (tokens and generates_text(config)) or may_be_left_on_the_hub(files.folder, [GENERATION_CONFIG]):
        return
    if GENERATION_CONFIG in files.paths and stops.file != GENERATION_CONFIG:
        return  # It is damaged, so what it would say is unknown.
    if not (ends := [each for each in end_of_turn_tokens(files, chat) if each.id < rows]):
        return
    field, value = config_field(config, "eos_token_id")
    in_config, eos_id = as_ids(value), tokens.ids.get(files.eos_token or "")
    severity: Severity
    if not stops.is_well_formed:
        end, severity = ends[0], "error"
        remedy = _REMEDY.format(id=end.id)
        message = f"eos_token_id in {stops.file} must hold ids, but is {stops.value!r:.80}, so generate() fails."
        corrections = [_adding(end, stops.file, stops.field, stops.ids)]
    elif missing := missing_stop_token(files, chat, stops):
        end = missing
        if end.id >= rows:  # The model cannot produce it, which is the cause to report.
            return
        severity, remedy = "warning", _REMEDY.format(id=end.id)
        message = _runs_past(tokens, end, stops, has_template=chat.after_last_reply is not None)
        if end.id != eos_id:
            remedy += " No action is needed for a base model that is not used for chat."
        corrections = [_adding(end, stops.file, stops.field, stops.ids)]
        if stops.file != MODEL_CONFIG and end.id not in in_config:
            corrections.append(_adding(end, MODEL_CONFIG, field, in_config, as_list=isinstance(value, list)))
    elif in_config and {*stops.ids, eos_id, *(each.id for each in ends)}.isdisjoint(in_config):
        end = next((each for each in ends if each.id in stops.ids), ends[0])
        severity, remedy = "note", _REMEDY.format(id=end.id)
        message = (
            f"A turn ends with {tokens.describe(end.id)}, but eos_token_id in {MODEL_CONFIG} is {value}. "
            f"transformers stops in time, because it reads {GENERATION_CONFIG}. A program that does not may run on."
        )
        corrections = [_adding(end, MODEL_CONFIG, field, in_config, as_list=isinstance(value, list))]
    else:
        return
    yield Finding(severity, Code.STOP_TOKEN_MISMATCH, corrections[0].file, message, remedy), corrections


def _runs_past(tokens: Tokens, end: AddedToken, stops: StopTokens, *, has_template: bool) -> str:
    source = "The chat template ends a turn with" if has_template else "The tokenizer's EOS token is"
    listed = f"only {abbreviated_list([*map(tokens.describe, stops.ids[:100])])}" if stops.ids else "no id"
    return (
        f"{source} {tokens.describe(end.id)}, but eos_token_id in {stops.file} has {listed}. "
        "generate() runs past the end of the reply, and may never stop."
    )


def _adding(end: AddedToken, file: str, field: str, ids: list[int], *, as_list: bool = True) -> Correction:
    """Make `end` the first stop token. A single id in config.json stays single, since some programs demand that."""
    value = list(dict.fromkeys([end.id, *ids])) if as_list and ids else end.id
    description = f"Set {field} in {file} to {value}, so that generation stops at {end.text}."
    return Correction(Code.STOP_TOKEN_MISMATCH, file, description, {field: value})
