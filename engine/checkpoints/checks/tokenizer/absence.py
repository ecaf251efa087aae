"""Finds a model that lacks the tokenizer or the processor that turns its input into tensors."""

from collections.abc import Iterator
from fnmatch import fnmatch
from typing import Any

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.tokenizer_files.files import TOKENIZER_CONFIG, VOCABULARY_READERS, TokenizerFiles
from weighbridge.engine.util.hub_listing import may_be_left_on_the_hub

from .damage import PROCESSOR_FILES

_RARE_VOCABULARIES = ("vocab*", "*.model", "*.tokenizer", "byte_maps.json", "*tokenizer*.model*", "*_tokenizer")
_CLASSES_WITHOUT_VOCABULARY = ("ByT5", "Canine", "Perceiver", "Dia")
_MEDIA_FIELDS = ("vision_config", "audio_config", "num_channels", "num_mel_bins", "conv_dim")
_PIPELINE_COMPONENTS = ("text_encoder", "image_encoder", "safety_checker")
_PROCESSOR_PARTS = ("image_processor", "feature_extractor", "video_processor", "audio_processor")
_FETCH = "Check the model by its Hub id while the Hub can be reached, which downloads them."


def is_pipeline_component(files: TokenizerFiles) -> bool:
    """Return whether the folder is part of a diffusers pipeline, which keeps its tokenizers in other folders."""
    return files.folder.name.startswith(_PIPELINE_COMPONENTS) or (files.folder.parent / "model_index.json").exists()


def missing_tokenizer(files: TokenizerFiles) -> Iterator[Finding]:
    """Report that a model which reads text has no vocabulary."""
    tokenizer_class = str(files.config.get("tokenizer_class"))
    if files.has_vocabulary or files.has_custom_code or tokenizer_class.startswith(_CLASSES_WITHOUT_VOCABULARY):
        return
    if any(fnmatch(name, pattern) for name in files.paths for pattern in _RARE_VOCABULARIES):
        message = "The tokenizer's vocabulary is in a format that Weighbridge does not read, so it was not checked."
        yield Finding("note", Code.TOKENIZER_UNCHECKED, None, message, "Load it with AutoTokenizer to try it.")
    elif may_be_left_on_the_hub(files.folder, VOCABULARY_READERS):
        yield left_on_the_hub("tokenizer")
    elif TOKENIZER_CONFIG in files.paths:
        message = (
            f"There is a {TOKENIZER_CONFIG}, but no vocabulary, such as tokenizer.json or tokenizer.model. "
            "AutoTokenizer fails, or builds a tokenizer that knows no words."
        )
        remedy = "Download or copy the rest of the tokenizer's files."
        yield Finding("error", Code.TOKENIZER_MISSING, "tokenizer.json", message, remedy)
    else:
        message = "The folder has no tokenizer, so a server or a pipeline cannot turn text into tokens."
        remedy = "Save the tokenizer that the model was trained with into the folder, with tokenizer.save_pretrained."
        yield Finding("warning", Code.TOKENIZER_MISSING, "tokenizer.json", message, remedy)


def missing_processor(files: TokenizerFiles, config: dict[str, Any]) -> Iterator[Finding]:
    """Report that a model which reads images or sound has no settings for preparing them."""
    sections = [config, *(config[name] for name in ("encoder", "thinker_config") if isinstance(config.get(name), dict))]
    if not any(section.get(field) for section in sections for field in _MEDIA_FIELDS):
        return
    if isinstance(auto_map := config.get("auto_map"), dict) and "AutoProcessor" not in auto_map:
        return  # The model's own code may prepare its input.
    separate, combined, video = PROCESSOR_FILES
    settings = files.read_json(combined)
    is_damaged = combined in files.paths and not settings
    if separate in files.paths or video in files.paths or is_damaged or any(map(settings.get, _PROCESSOR_PARTS)):
        return
    if may_be_left_on_the_hub(files.folder, PROCESSOR_FILES):
        yield left_on_the_hub("processor")
        return
    message = (
        f"The model takes images or sound, but neither {separate} nor {combined} says how to prepare them. "
        "AutoProcessor fails, and so do servers that use it."
    )
    remedy = "Copy those files from the base model, or save the processor into the folder, with its save_pretrained."
    yield Finding("warning", Code.PROCESSOR_MISSING, separate, message, remedy)


def left_on_the_hub(what: str) -> Finding:
    message = f"The {what} was not checked, because this cached copy may not have all of its files."
    return Finding("note", Code.TOKENIZER_UNCHECKED, None, message, _FETCH)
