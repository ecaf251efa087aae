"""Checks a model's tokenizer, processor, chat template and stop tokens."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.corrections import Correction
from weighbridge.engine.checkpoints.file_names import META_PARAMS, MODEL_CONFIG, TOKENIZER_FILES
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import (
    SampleChat,
    render_sample_chat,
    rendering_sample_chat,
)
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import StopTokens, generates_text
from weighbridge.engine.util.hub_listing import may_be_left_on_the_hub

from .absence import is_pipeline_component, left_on_the_hub, missing_processor, missing_tokenizer
from .damage import damaged_files
from .matrices import embedded_tokens, token_matrices
from .settings import refused_generation_settings
from .stopping import stop_token_mismatch
from .template import endless_turn, unrendered_template
from .untrained import untrained_tokens
from .vocabulary_size import ids_past_embedding, short_vocabulary, tokens_past_embedding

_TRAIN_THEM = "Before training on them, give each a row of its own, and train the embedding and the output layer too."
_PIPELINE_FOLDERS = ("tokenizer*", "feature_extractor", "image_processor", "processor")


def check_tokenizer(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Check the files beside a model's weights. An adapter's are checked together with its base model."""
    if not (files := _files_of(checkpoint)):
        return (yield from _check_pipeline(checkpoint))
    with rendering_sample_chat(files) as wait_for_chat:  # The vocabulary is read meanwhile.
        return (yield from _check_model(checkpoint, files, wait_for_chat))


def tokenizer_corrections(checkpoint: Checkpoint) -> Job[list[Correction]]:
    """Return the changes to the configs that make generation stop at the end of a turn."""
    files, matrices = _files_of(checkpoint), token_matrices(checkpoint.tensors, checkpoint.config)
    if not (files and matrices and checkpoint.naming == "transformers") or _is_partly_fetched(files):
        return []
    chat = yield from render_sample_chat(files)
    mismatches = stop_token_mismatch(files, chat, checkpoint.config, embedded_tokens(matrices[0], checkpoint.config))
    return [correction for _, corrections in mismatches for correction in corrections]


def _files_of(checkpoint: Checkpoint) -> TokenizerFiles | None:
    """Return the files that go with a model. A GGUF file has its own, and a file without a config may lie anywhere."""
    if checkpoint.kind != "model" or checkpoint.naming not in ("transformers", "meta"):
        return None
    files = TokenizerFiles(checkpoint.companion_folder)
    return files if (MODEL_CONFIG if checkpoint.naming == "transformers" else META_PARAMS) in files.paths else None


def _is_partly_fetched(files: TokenizerFiles) -> bool:
    loaded = next(iter(files.vocabulary_files), "tokenizer.json")
    needed = ("tokenizer*.json", "chat_template.jinja") if loaded == "tokenizer.json" else TOKENIZER_FILES
    return files.has_vocabulary and may_be_left_on_the_hub(files.folder, needed)


def _check_model(
    checkpoint: Checkpoint, files: TokenizerFiles, wait_for_chat: Callable[[], Job[SampleChat]]
) -> Job[list[Finding]]:
    config, findings = checkpoint.config, list(damaged_files(files))
    if checkpoint.naming != "transformers":
        return findings
    if _is_partly_fetched(files):
        return [*(each for each in findings if each.file in files.paths), left_on_the_hub("tokenizer")]
    is_readable = not has_error(findings)
    matrices = token_matrices(checkpoint.tensors, config)
    if "model_type" in config and not is_pipeline_component(files):
        findings += missing_tokenizer(files) if matrices else ()
        findings += missing_processor(files, config)
    chat = yield from wait_for_chat()
    findings += unrendered_template(files, chat)
    findings += refused_generation_settings(files) if generates_text(config) else ()
    if not (matrices and is_readable):
        return findings
    rows = embedded_tokens(matrices[0], config)
    findings += short_vocabulary(files, rows)
    findings += tokens_past_embedding(files, chat, rows)
    findings += ids_past_embedding(files, rows)
    findings += (finding for finding, _ in stop_token_mismatch(files, chat, config, rows))
    if generates_text(config):
        findings += endless_turn(files, chat, StopTokens.read(files, config))
    return findings + (yield from untrained_tokens(files, chat, matrices, config, _TRAIN_THEM))


def _check_pipeline(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Report the damaged files of a diffusers pipeline's tokenizers and processors, which have their own folders."""
    patterns = _PIPELINE_FOLDERS if checkpoint.format == "diffusers" else ()
    findings: list[Finding] = []
    for folder in sorted(path for pattern in patterns for path in checkpoint.folder.glob(pattern)):
        yield None
        findings += (_in_component(each, folder) for each in damaged_files(TokenizerFiles(folder)))
    return findings


def _in_component(finding: Finding, folder: Path) -> Finding:
    return replace(finding, file=f"{folder.name}/{finding.file}", message=f"In {folder.name}: {finding.message}")
