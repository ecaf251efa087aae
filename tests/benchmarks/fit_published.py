"""`fit` against the runs that others measured on real GPUs."""

from statistics import median

from support.published import FITCHECK_CONTEXT_BYTES, FOLDER, PublishedRun, published_runs

_TARGETS = "--lora-rank 16 --lora-targets q_proj,k_proj,v_proj,o_proj"
_QLORA = f"{_TARGETS} --checkpointing --qlora --prepare-kbit --no-autocast --keep-outputs"
_ON_A_T4 = f"{_QLORA} --tokens 1024 --dtype float16 --no-double-quant --card T4 --attention efficient"
_ON_A_4080 = f"{_QLORA} --dtype bfloat16 --optimizer paged-adamw-8bit --card 4080 --platform windows"
_MORE_FROM_FITCHECK = [  # The model, the batch, and the reserved peak in MiB if it completed.
    ("deepseek-coder-1.3b", 14, 13362),
    ("deepseek-coder-1.3b", 15, 14156),
    ("qwen2.5-1.5b", 4, 12690),
    ("qwen2.5-1.5b", 5, None),
    ("llama-3.2-1b", 5, 13344),
    ("llama-3.2-1b", 6, None),
]
_MORE_FROM_CAN_I_FINETUNE_THIS = [  # The model, the batch, the length, and the allocated and reserved peaks in GiB.
    ("qwen2.5-0.5b", 1, 1024, 3.1158, 3.3027),
    ("qwen2.5-0.5b", 1, 2048, 5.522, 6.2812),
    ("qwen2.5-1.5b", 1, 512, 2.7943, 2.9062),
    ("qwen2.5-1.5b", 1, 1024, 4.0413, 4.3574),
    ("qwen2.5-1.5b", 2, 1024, 6.5311, 6.8809),
    ("qwen2.5-1.5b", 1, 4096, 11.5068, 13.5566),
    ("qwen2.5-7b", 1, 1024, 10.0023, 11.2324),
]


def further_runs():
    """Yield the rest of fitcheck's outcomes, and the rest of can-i-finetune-this's results."""
    for model, batch, mib in _MORE_FROM_FITCHECK:
        figures = {"process_bytes": (mib << 20) + FITCHECK_CONTEXT_BYTES} if mib else {}
        outcome = "completed" if mib else "out-of-memory"
        yield PublishedRun("fitcheck", model, f"{_ON_A_T4} --batch {batch}", outcome=outcome, **figures)
    for model, batch, tokens, *gib in _MORE_FROM_CAN_I_FINETUNE_THIS:
        flags = f"{_ON_A_4080} --batch {batch} --tokens {tokens}"
        yield PublishedRun("can-i-finetune-this", model, flags, *(round(each * 2**30) for each in gib))


def _cell(predicted_bytes, published_bytes, errors):
    if not published_bytes:
        return ""
    errors.append(abs(error := predicted_bytes / published_bytes - 1))
    return f"{published_bytes / 2**20:,.0f} ({error:+z.1%})".replace("-", "−")


def _describe(request):
    method = "QLoRA" if request.four_bit else "LoRA" if request.lora_rank else "full"
    remarks = {"eager": request.attention == "eager", "no checkpointing": not request.checkpointing}
    remarks[f"FSDP on {request.gpus}"] = request.gpus > 1
    return ", ".join([f"{method}, {request.batch} × {request.tokens:,}", *(k for k, on in remarks.items() if on)])


def published(*_):
    if not (runs := published_runs()):
        print(f"Skipped the published runs: {FOLDER} is absent.")
        return False
    groups = ("Allocated, fitcheck and can-i-finetune-this", "Reserved", "fms-acceleration, one GPU", "FSDP")
    errors, outcomes = {group: [] for group in groups}, []
    print(
        "\n| Card | Model | Run | Allocated, MiB | Reserved, MiB | Outcome | Verdict |\n|---|---|---|--:|--:|---|---|"
    )
    for run in sorted([*runs, *further_runs()], key=lambda run: run.source):
        request, predicted = run.request, run.predict()
        group = groups[0] if run.source != "fms-acceleration" else groups[3 if request.gpus > 1 else 2]
        allocated = _cell(predicted.total_bytes, run.allocated_bytes, errors[group])
        reserved = _cell(predicted.reserved_bytes, run.known_reserved_bytes, errors["Reserved"])
        outcome = run.outcome or "completed"
        outcomes.append(predicted.fits == (outcome == "completed"))
        cells = (request.card, run.model, _describe(request), allocated, reserved, outcome, predicted.verdict)
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
    for group, own in errors.items():
        print(f"{group}: {median(own):.1%} at the median and {max(own):.1%} at worst, over {len(own)} runs")
    print(f"Outcomes: {sum(outcomes)} of {len(outcomes)} right")
    return not all(outcomes)
