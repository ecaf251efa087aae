"""Describes a model's config, special tokens and chat template, with the reason why any of them cannot be shown."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.results.description import ConfigFile, ModelDescription
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.checks.tokenizer.absence import missing_tokenizer
from weighbridge.engine.checkpoints.checks.tokenizer.damage import PROCESSOR_FILES, damaged_files
from weighbridge.engine.checkpoints.checks.tokenizer.template import unrendered_template
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, META_PARAMS, MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.tokenizer_files import GENERATION_CONFIG, TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.gguf_tokenizer import GgufTokenizer
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import rendering_sample_chat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import StopTokens, generates_text
from weighbridge.engine.checkpoints.tokenizer_files.summary import summarise_template, summarise_tokens

from .config_fields import list_fields, list_metadata

_CONFIG_FILES = (
    MODEL_CONFIG,
    GENERATION_CONFIG,
    META_PARAMS,
    ADAPTER_CONFIG,
    "model_index.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
    *PROCESSOR_FILES,
)
_REPLACE_IN_GGUF = "Try it in llama.cpp, which has its own Jinja. If it fails, pass another with --chat-template-file."


def describe_folder(folder: Path, name: str) -> Job[ModelDescription]:
    """Describe the files that lie beside a model's weights."""
    files = TokenizerFiles(folder)
    with rendering_sample_chat(files) as wait_for_chat:  # The vocabulary is read meanwhile.
        findings = list(damaged_files(files))
        chat = yield from wait_for_chat()
    # Only `check` knows whether the model reads text, so leave out the warning that it has no tokenizer at all.
    findings += (each for each in missing_tokenizer(files) if each.severity != "warning")
    findings += unrendered_template(files, chat)
    configs = tuple(_read_configs(files, findings))
    config = files.read_json(MODEL_CONFIG)
    stops = StopTokens.read(files, config)
    if generates_text(config) or stops.file == GENERATION_CONFIG:
        tokens = summarise_tokens(files, chat, stops.ids, f"{stops.field} in {stops.file}")
    else:
        tokens = summarise_tokens(files, chat, (), None)
    return ModelDescription(name, configs, tokens, summarise_template(files, chat), worst_first(findings))


def describe_gguf(checkpoint: Checkpoint, name: str) -> Job[ModelDescription]:
    """Describe the metadata in a GGUF model's first shard. Raises if that shard cannot be read."""
    first = checkpoint.shards[0]
    if first.fault and not first.metadata:
        raise first.fault
    tokenizer = GgufTokenizer(first.path, first.metadata)
    with rendering_sample_chat(tokenizer) as wait_for_chat:
        chat = yield from wait_for_chat()
    findings = (
        replace(each, severity="warning", remedy=_REPLACE_IN_GGUF) if each.code is Code.BAD_CHAT_TEMPLATE else each
        for each in unrendered_template(tokenizer, chat)
    )
    tokens = summarise_tokens(tokenizer, chat, tokenizer.stop_ids, "llama.cpp's rules")
    configs = (list_metadata(first.name, first.metadata),)
    return ModelDescription(name, configs, tokens, summarise_template(tokenizer, chat), tuple(findings))


def _read_configs(files: TokenizerFiles, findings: list[Finding]) -> Iterator[ConfigFile]:
    """Yield each config file. One that cannot be read has no fields, and gets a finding unless it has one."""
    for name in filter(files.paths.__contains__, _CONFIG_FILES):
        try:
            config = read_json_object(files.paths[name], [])
        except WeighbridgeError as error:
            config = {}
            if all(each.file != name for each in findings):
                findings.append(error.finding)
        yield list_fields(name, config)
