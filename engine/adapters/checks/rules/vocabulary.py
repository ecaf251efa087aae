"""An adapter that was trained after `resize_token_embeddings`."""

from collections.abc import Iterator

from weighbridge.engine.adapters.checks.case import REPAIR, Case, Fault
from weighbridge.engine.api.codes import Code


def resized(case: Case) -> dict[str, int]:
    """The base's weights for which the adapter has another number of tokens, and that number."""
    shapes = []
    for module, weight in case.fitted(case.adapter.pairs):
        _, outputs, inputs = module.features
        if weight.kind in ("embedding", "head"):
            shapes.append((weight, (inputs, outputs) if weight.is_transposed else (outputs, inputs)))
    wholes = ((case.weight_of(name), array.shape) for name, array in case.adapter.saved.items() if array.elements)
    tokens = (case.base.vocabulary,) if case.base else None
    return {
        weight.name: shape[0]
        for weight, shape in (*shapes, *wholes)
        if weight and shape and weight.shape[:1] == tokens and shape[:1] != tokens and weight.shape[1:] == shape[1:]
    }


def has_all_rows(case: Case) -> bool:
    """Whether the adapter holds every matrix that its other vocabulary needs."""
    if not case.base or len(sizes := set(resized(case).values())) != 1:
        return False
    saved = {name: case.weight_of(name) for name, each in case.adapter.saved.items() if set(each.shape[:1]) == sizes}
    own = {weight.name for weight in saved.values() if weight}
    through_ties = {weight.owner for name, weight in saved.items() if weight and not case.adapter.settings.saves(name)}
    return all(
        weight.name in own or weight.owner in through_ties
        for weight in case.base.weights.values()
        if weight.kind in ("head", "embedding") and weight.shape[0] == case.base.vocabulary
    )


def other_size(case: Case) -> Iterator[Fault]:
    if not (case.base and (sizes := resized(case))):
        return
    (name, size), *_ = sizes.items()
    code = Code.VOCAB_GROWN if size > (case.base.vocabulary or 0) else Code.VOCAB_SHRUNK
    message = (
        f"The adapter's {name} is for {size:,} tokens, and the base's for {case.base.vocabulary:,}. PEFT raises, "
        "unless the base is resized first."
    )
    remedy = (
        f"Merge it, or call resize_token_embeddings({size}) before loading it. Or {REPAIR.lower()} with --resize-base "
        "writes a base to match."
        if has_all_rows(case)
        else "If this is the right base, export it again with save_embedding_layers=True: the new rows were not saved."
    )
    modules = [module for module, weight in case.fitted(case.adapter.modules) if weight.name in sizes]
    yield case.fault("error", code, message, remedy, modules)


RULES = (other_size,)
