"""Detects an adapter that was trained after `resize_token_embeddings`, and so has another vocabulary size."""

from collections.abc import Iterator
from dataclasses import replace

from weighbridge.engine.adapters.checks.context import REPAIR, AdapterContext, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.checkpoints.checks.tokenizer.matrices import embedded_tokens, token_matrices


def resized_weights(context: AdapterContext) -> dict[str, int]:
    """Map the name of each base weight that the adapter has resized to the adapter's number of tokens."""
    if not context.base:
        return {}
    lora_shapes = []
    for module, weight in context.with_base_weights(context.adapter.valid_modules):
        _, outputs, inputs = module.layer_shape
        if weight.kind in ("embedding", "head"):
            lora_shapes.append((weight, (inputs, outputs) if weight.is_transposed else (outputs, inputs)))
    full_weights = context.adapter.full_weights.items()
    full_shapes = ((context.base_weight(name), array.shape) for name, array in full_weights if array.elements)
    base_rows = (context.base.vocab_size,)
    return {
        weight.name: shape[0]
        for weight, shape in (*lora_shapes, *full_shapes)
        if weight and shape and weight.shape[:1] == base_rows != shape[:1] and weight.shape[1:] == shape[1:]
    }


def embedding_rows(context: AdapterContext) -> int | None:
    """Return how many tokens the model takes with the adapter applied, or None if that is unknown."""
    if not context.base:
        saved = (
            replace(array.stored, name=name) for name, array in context.adapter.full_weights.items() if array.stored
        )
        return next((matrix.rows for matrix in token_matrices(saved, {})), None)
    if sizes := resized_weights(context):
        return max(sizes.values())
    checkpoint = context.base.checkpoint
    matrices = token_matrices(checkpoint.tensors, checkpoint.config)
    return embedded_tokens(matrices[0], checkpoint.config) if matrices else None


def has_all_resized_weights(context: AdapterContext) -> bool:
    """Return whether the vocabulary was resized and the adapter holds the embedding and the head at the new size."""
    if not context.base or len(sizes := set(resized_weights(context).values())) != 1:
        return False
    saved = {
        name: weight
        for name, array in context.adapter.full_weights.items()
        if set(array.shape[:1]) == sizes and (weight := context.base_weight(name))
    }
    saved_names = {weight.name for weight in saved.values()}
    # A weight outside modules_to_save is loaded in place, so it also fills the weights that are tied to it.
    is_copy = context.adapter.settings.is_in_modules_to_save
    filled_ties = {weight.tie_owner for name, weight in saved.items() if not is_copy(name)}
    return all(
        weight.name in saved_names or weight.tie_owner in filled_ties
        for weight in context.base.weights.values()
        if weight.kind in ("head", "embedding") and weight.shape[0] == context.base.vocab_size
    )


def resized_vocabulary(context: AdapterContext) -> Iterator[Fault]:
    """Report an adapter whose embedding or head has more or fewer tokens than the base model's."""
    if not (context.base and (sizes := resized_weights(context))):
        return
    name, size = next(iter(sizes.items()))
    code = Code.VOCAB_GROWN if size > (context.base.vocab_size or 0) else Code.VOCAB_SHRUNK
    message = (
        f"The adapter's {name} is for {size:,} tokens, but the base model has {context.base.vocab_size:,}. PEFT fails "
        "with a size mismatch, unless the base model's embeddings are resized first."
    )
    if has_all_resized_weights(context):
        remedy = (
            f"Merge the adapter, or call resize_token_embeddings({size}) before loading it, or run {REPAIR} with "
            "--resize-base to write a matching base model."
        )
    else:
        remedy = (
            "The resized embeddings were not saved. If this is the right base model, export the adapter again with "
            "save_embedding_layers=True."
        )
    modules = [module for module, weight in context.with_base_weights(context.adapter.modules) if weight.name in sizes]
    yield context.fault("error", code, message, remedy, modules)
