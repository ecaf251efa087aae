"""Compares the tokenizer saved with an adapter to the base model's, which is the one that serving runtimes use."""

from collections.abc import Iterator

from weighbridge.engine.adapters.checks.context import AdapterContext, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.util.units import abbreviated_list, plural

from .vocabulary import embedding_rows

_REMEDY = "Serve the adapter with its own tokenizer and chat template, or merge it, which copies them into the model."


def tokenizer_differences(context: AdapterContext) -> Iterator[Fault]:
    """Warn if the adapter's vocabulary, EOS token or chat template differs from the base model's."""
    if not context.base:
        return
    adapter, base = (
        TokenizerFiles(context.adapter.file.parent),
        TokenizerFiles(context.base.checkpoint.companion_folder),
    )
    if adapter.has_vocabulary and not adapter.has_same_tokenizer_json(base) and adapter.tokens and base.tokens:
        adapter_ids, base_ids = adapter.tokens.ids, base.tokens.ids
        lacks_rows = adapter.tokens.size > max(base.tokens.size, embedding_rows(context) or adapter.tokens.size)
        differing = [token for token in {**adapter_ids, **base_ids} if adapter_ids.get(token) != base_ids.get(token)]
        if differing and not lacks_rows:  # Tokens without rows are an error of their own.
            message = (
                f"The adapter's tokenizer has {len(adapter_ids):,} tokens and the base model's has {len(base_ids):,}. "
                f"They differ in {plural(len(differing), 'token')}: {abbreviated_list(differing)}."
            )
            yield context.fault("warning", Code.TOKENIZER_DIFFERS, message, _REMEDY, file="tokenizer.json")
    if adapter.eos_token and base.eos_token and adapter.eos_token != base.eos_token:
        message = (
            f"The adapter's EOS token is {adapter.eos_token}, but the base model's is {base.eos_token}. "
            "With the base model's tokenizer, generation may never stop."
        )
        yield context.fault("warning", Code.EOS_DIFFERS, message, _REMEDY, file="tokenizer_config.json")
    template, base_template = adapter.normalised_chat_template, base.normalised_chat_template
    if template and base.eos_token and template != base_template:  # A base with no EOS token has no tokenizer files.
        difference = "that differs from the base model's" if base_template else "and the base model has none"
        message = f"The adapter has a chat template {difference}, so prompts would not be formatted as in training."
        yield context.fault("warning", Code.CHAT_TEMPLATE_DIFFERS, message, _REMEDY, file=adapter.chat_template_file)
