"""Merges an adapter into its base, a block of one tensor at a time."""

from ..adapters import doctor, formats
from ..adapters.base import Base, open_base
from ..adapters.case import Case
from ..adapters.merged_model import size_bytes_of, write_small_files, write_weights
from ..adapters.merging import merge as merged_with
from ..adapters.opening import open_adapter
from ..adapters.rules.vocabulary import has_all_rows
from ..checkpoints import against_config
from ..checkpoints.layout import MODEL_CONFIG
from ..errors import Unsupported, refuse_errors
from ..events import Job
from ..findings import Finding, worst_first
from ..paths import local_path
from ..requests import Merge
from ..results import Written
from ..writing.staging import staged
from ..writing.target import MODEL_WEIGHTS, Target, named_base
from .workspace import Workspace

_RESIZES = ("vocab-grown", "vocab-shrunk")
_MOOT = ("tokenizer-differs", "eos-differs", "chat-template-differs", "fp16-overflow", "fp16-underflow")
"""The output takes the adapter's tokenizer, and the factors are multiplied in float32."""


def merge(request: Merge, _: Workspace) -> Job[Written]:
    path = local_path(request.target)
    opened = yield from open_adapter(request.path)
    refuse_errors(opened.findings)
    adapter = formats.read(opened.checkpoint)
    base = yield from open_base(request.base, adapter, "everything")
    inputs = [*opened.checkpoint.paths, *base.checkpoint.paths, *named_base(adapter)]
    target = Target(path, "model", inputs, request.force)
    target.check()
    case = Case(adapter, base, request.dtype)
    _refuse_unmergeable(case, base)

    case = yield from doctor.weighed((yield from doctor.measured(case)), sampled=True)
    moot = _MOOT + (_RESIZES if has_all_rows(case) else ())
    found = (each for each in doctor.diagnose(case, opened.findings)[0] if each.code not in moot)
    findings = refuse_errors(doctor.as_errors(doctor.as_errors(found, "needs-altered-base"), "base-unchecked"))
    merged = yield from merged_with(case, base)
    with staged(target, size_bytes_of(merged, request.dtype)) as folder:
        write_small_files(case, merged, folder, request.dtype)
        target.check_against(folder, [MODEL_WEIGHTS])
        parts = yield from write_weights(merged, folder, request.dtype)
    if "quantization_config" in base.checkpoint.config:
        message = "The 4-bit base was dequantised, so the result has the weights that QLoRA trained against."
        findings.append(
            Finding("note", "dequantised", MODEL_CONFIG, message, "Quantise it again to serve it in 4 bits.")
        )
    return Written(str(path), parts, sum(map(len, merged.arrays)), {}, worst_first(findings))


def _refuse_unmergeable(case: Case, base: Base) -> None:
    adapter, checkpoint = case.adapter, base.checkpoint
    checkpoint.require_exportable()
    refuse_errors(each for each in checkpoint.findings if each.code != "config-encoding")
    is_conditional = adapter.settings.get("layer_replication") or adapter.settings.get("alora_invocation_tokens")
    if adapter.unread or adapter.format not in ("peft", "mlx") or is_conditional:
        what = adapter.settings.other_method or (
            "a LoRA that repeats layers or waits for a token" if is_conditional else f"a {adapter.format} adapter"
        )
        message = f"{adapter.file.name} is {what}. Only a plain LoRA of PEFT or MLX can be merged here."
        raise Unsupported(message, file=adapter.file, remedy="Use the program that it was made for.")
    if checkpoint.naming != "transformers":
        message = f"{base.source.name} is not a Hugging Face model."
        raise Unsupported(message, file=checkpoint.path, remedy="Run `weighbridge consolidate` on it first.")
    if against_config.is_quantised(checkpoint.config) and not base.is_four_bit:
        original = checkpoint.config.get("_name_or_path")
        message = f"{base.source.name} is quantised in a way that cannot take an update."
        remedy = f"Give the 16-bit model that it was made from{f': {original}' if original else ''}."
        raise Unsupported(message, file=checkpoint.path, remedy=remedy)
