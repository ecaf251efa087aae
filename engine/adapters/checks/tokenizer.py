"""Checks the tokenizer that an adapter will be used with: its own files, and the base model's for those it lacks."""

from collections.abc import Iterator
from dataclasses import replace

from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.rules.vocabulary import embedding_rows
from weighbridge.engine.adapters.tokenizer_files import combined_tokenizer
from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding, has_error
from weighbridge.engine.checkpoints.checks.tokenizer.damage import damaged_files
from weighbridge.engine.checkpoints.checks.tokenizer.matrices import TokenMatrix, token_matrices
from weighbridge.engine.checkpoints.checks.tokenizer.stopping import stop_token_mismatch
from weighbridge.engine.checkpoints.checks.tokenizer.template import endless_turn, unrendered_template
from weighbridge.engine.checkpoints.checks.tokenizer.untrained import untrained_tokens
from weighbridge.engine.checkpoints.checks.tokenizer.vocabulary_size import tokens_past_embedding
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import SampleChat, rendering_sample_chat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import StopTokens, generates_text

_TRAIN_THEM = (
    "Train again with these tokens in trainable_token_indices, or with the embedding and the output layer in "
    "modules_to_save. Or start from the instruction-tuned model."
)
_SAVE_THEM = (
    "The adapter has no rows for them. Train with resized embeddings in modules_to_save, or export it again with "
    "save_embedding_layers=True. If it was not trained on these tokens, remove its tokenizer's files."
)
_GENERATING_TASKS = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")


def check_adapter_tokenizer(context: AdapterContext) -> Job[list[Finding]]:
    """Check the files and the template, and compare the tokens with the rows that the adapted model has."""
    own = TokenizerFiles(context.adapter.file.parent)
    if ADAPTER_CONFIG not in own.paths:  # A lone file may lie beside anything.
        return []
    base = context.base.checkpoint if context.base and context.base.checkpoint.naming == "transformers" else None
    base_files = TokenizerFiles(base.companion_folder) if base else None
    files = combined_tokenizer(own, base_files) if base_files else own
    with rendering_sample_chat(files) as wait_for_chat:
        findings = list(damaged_files(files))
        chat = yield from wait_for_chat()
    is_readable = not has_error(findings)
    findings += unrendered_template(files, chat)
    findings = [each if each.file in own.paths or not base else _in_the_base(each) for each in findings]
    if is_readable:
        findings += _tokens_without_rows(context, files, chat, base_files)
    if is_readable and base and base_files:
        if context.adapter.config.get("task_type") in _GENERATING_TASKS and generates_text(base.config):
            findings += endless_turn(files, chat, StopTokens.read(files, base.config))
            findings += _unstopped(context, files, chat, base_files)
        findings += yield from untrained_tokens(files, chat, [*_adapted_matrices(context)], base.config, _TRAIN_THEM)
    return findings


def _in_the_base(finding: Finding) -> Finding:
    """Reword a finding about one of the base model's files. The adapter itself is not at fault, so it is no error."""
    severity = "warning" if finding.severity == "error" else finding.severity
    return replace(finding, severity=severity, message=f"In the base model: {finding.message}")


def _tokens_without_rows(
    context: AdapterContext, files: TokenizerFiles, chat: SampleChat, base_files: TokenizerFiles | None
) -> Iterator[Finding]:
    """Report tokens past the embedding. Those that the adapter brought are an error, whatever they are for."""
    if not (rows := embedding_rows(context)):
        return
    for finding in tokens_past_embedding(files, chat, rows):
        own, inherited = files.tokens, base_files and base_files.tokens
        is_brought = own.size > inherited.size if own and inherited else finding.severity != "note"
        if is_brought:
            yield replace(finding, severity="error", remedy=_SAVE_THEM)
        else:
            yield finding


def _unstopped(
    context: AdapterContext, files: TokenizerFiles, chat: SampleChat, base_files: TokenizerFiles
) -> Iterator[Finding]:
    """Report stop tokens that miss the end of a turn, unless a change of EOS token or template is reported already."""
    assert context.base
    if (files.eos_token, files.normalised_chat_template) != (base_files.eos_token, base_files.normalised_chat_template):
        return
    remedy = "Add that id to the stop tokens when you serve the adapter, or merge it, which corrects them."
    for finding, _ in stop_token_mismatch(files, chat, context.base.checkpoint.config, embedding_rows(context) or 0):
        if finding.severity == "warning":
            yield replace(finding, code=Code.EOS_DIFFERS, remedy=remedy)


def _adapted_matrices(context: AdapterContext) -> Iterator[TokenMatrix]:
    """Yield the embedding and the output layer that the adapted model uses, leaving out those that have a LoRA."""
    adapter, base = context.adapter, context.base
    assert base
    stored = [] if base.source.remote else token_matrices(base.checkpoint.tensors, base.checkpoint.config)

    def sharing_values(name: str, matrix: TokenMatrix) -> bool:
        weight = context.base_weight(name)
        return bool(weight and matrix.tensor.name in (weight.name, *(source.name for source in weight.sources)))

    def is_layer(name: str, matrix: TokenMatrix) -> bool:
        weight = context.base_weight(name)
        return bool(
            weight and sharing_values(name, matrix) and (weight.kind == "embedding") == (matrix.role == "embedding")
        )

    copies = [name for name in adapter.full_weights if adapter.settings.is_in_modules_to_save(name)]
    if len(stored) == 1 and any(sharing_values(name, stored[0]) for name in copies):  # PEFT's copy breaks the tie.
        stored.append(replace(stored[0], role="output layer"))
    for matrix in stored:
        if any(is_layer(module.weight_name, matrix) for module in adapter.modules):
            continue
        saved = (array.stored for name, array in adapter.full_weights.items() if is_layer(name, matrix))
        replaced = (name for name in adapter.token_rows if sharing_values(name, matrix))
        ids = frozenset(each for name in replaced for each in adapter.settings.trainable_token_ids(name))
        if (tensor := next(saved, matrix.tensor)) and len(tensor.shape) == 2:
            yield TokenMatrix(matrix.role, tensor, ids)
