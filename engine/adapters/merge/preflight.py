"""Decides, before anything is written, whether an adapter can be merged into a base model."""

from collections.abc import Sequence
from dataclasses import replace

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.adapters.base.base_model import BaseModel
from weighbridge.engine.adapters.checks.context import AdapterContext
from weighbridge.engine.adapters.checks.diagnosis import as_errors, diagnose
from weighbridge.engine.adapters.checks.measuring import measure_updates, sample_rounding_errors
from weighbridge.engine.adapters.checks.rules.vocabulary import has_all_resized_weights
from weighbridge.engine.adapters.checks.tokenizer import check_adapter_tokenizer
from weighbridge.engine.api.codes import Code, Trait
from weighbridge.engine.api.errors import Unsupported, raise_first_error
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.checkpoints.checks.config.naming import naming_fault
from weighbridge.engine.checkpoints.checks.quantisation import check_quantisation
from weighbridge.engine.checkpoints.corrections import findings_in
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.checkpoints.quantisation import has_quantised_weights, is_quantised
from weighbridge.engine.checkpoints.quantisation.layers import group_by_layer
from weighbridge.engine.checkpoints.quantisation.methods.bitsandbytes import has_quant_state


def check_mergeable(context: AdapterContext, file_findings: Sequence[Finding]) -> Job[list[Finding]]:
    """Raise if the adapter cannot be merged into its base. Return the warnings and notes that apply to the result."""
    assert context.base
    context.base.checkpoint.require_exportable()
    raise_first_error(each for each in context.base.checkpoint.findings if not each.has(Trait.FIXED_BY_MERGE))
    unwrapping = against_config.unwrapping_of(context.base.checkpoint)
    raise_first_error(findings_in(naming_fault(context.base.checkpoint, unwrapping, {})))
    _refuse_unsupported_adapter(context.adapter)
    _refuse_unsupported_layout(context.base)
    yield from _refuse_quantised_base(context.base)
    is_dequantised = context.base.is_four_bit

    context = yield from measure_updates(context)
    context = yield from sample_rounding_errors(context)
    file_findings = [*file_findings, *(yield from check_adapter_tokenizer(context))]
    findings = [each for each in diagnose(context, file_findings)[0] if not each.has(Trait.FIXED_BY_MERGE)]
    if has_all_resized_weights(context):
        findings = [each for each in findings if not each.has(Trait.RESIZED_VOCABULARY)]
    findings = raise_first_error(as_errors(findings, Trait.BLOCKS_MERGE))
    if is_dequantised:
        message = "The 4-bit base model was dequantised, so the merge used the same weights as QLoRA training did."
        remedy = "To serve the merged model in 4 bits, quantise it again."
        findings.append(Finding("note", Code.DEQUANTISED, MODEL_CONFIG, message, remedy))
    return findings


def _refuse_unsupported_adapter(adapter: Adapter) -> None:
    settings = adapter.settings
    if settings.other_method:
        reason = f"uses the method {settings.other_method}"
    elif settings.get("layer_replication"):
        reason = "uses layer_replication"
    elif settings.get("alora_invocation_tokens"):
        reason = "is an activated LoRA (aLoRA), which applies only after its invocation tokens"
    elif adapter.format not in ("peft", "mlx"):
        reason = f"is a {adapter.format} adapter"
    elif adapter.unrecognised:
        reason = f"has tensors that are not plain LoRA, such as {adapter.unrecognised[0]}"
    else:
        return
    message = f"{adapter.file.name} {reason}. Weighbridge can merge only plain LoRA in PEFT's or MLX's format."
    raise Unsupported(message, file=adapter.file, remedy="Use the program that the adapter was made for.")


def _refuse_unsupported_layout(base: BaseModel) -> None:
    if base.checkpoint.naming != "transformers":
        message = f"The base model {base.source.name} is not in the Hugging Face layout."
        remedy = "Convert it with `weighbridge consolidate` first."
        raise Unsupported(message, file=base.checkpoint.path, remedy=remedy)


def _refuse_quantised_base(base: BaseModel) -> Job[None]:
    """Raise unless the base's weights are plain, with no quantisation config, or can all be dequantised."""
    checkpoint = base.checkpoint
    findings = yield from check_quantisation(checkpoint)
    if base.is_four_bit:  # Its config does not matter, since the merged model will have none.
        raise_first_error(each for each in findings if each.code in (Code.SCALES_MISSING, Code.BAD_SCALES))
        if all(has_quant_state(layer) for layer in group_by_layer(checkpoint.tensors) if layer.codes):
            return
    elif not has_quantised_weights(checkpoint):
        raise_first_error(replace(each, severity="error") for each in findings)
        if not is_quantised(checkpoint):
            return
    original = checkpoint.config.get("_name_or_path")
    message = f"The base model {base.source.name} is quantised in a format that an adapter cannot be merged into."
    remedy = f"Give the 16-bit model that it was made from{f': {original}' if original else ''}."
    raise Unsupported(message, file=checkpoint.path, remedy=remedy)
