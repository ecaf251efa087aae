"""Reads a folder's tokenizer and chat template as transformers would, without importing transformers."""

from .files import CHAT_TEMPLATE_FILE, GENERATION_CONFIG, TOKENIZER_CONFIG, TokenizerFiles

__all__ = ["CHAT_TEMPLATE_FILE", "GENERATION_CONFIG", "TOKENIZER_CONFIG", "TokenizerFiles"]
