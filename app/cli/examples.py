"""Every command, with the examples that its --help ends with."""

EXAMPLES = {
    "open": ("open my-model my-adapter", "open before.wbrun.json after.wbrun.json"),
    "sample": ("sample demo",),
    "inspect": ("inspect HuggingFaceTB/SmolLM2-135M-Instruct", "inspect model.gguf --json"),
    "check": (
        "check my-model --checksums",
        "check my-adapter --base my-model --runtime vllm",
        "check my-adapter --report adapter.html",
    ),
    "load": ("load my-model --device cuda:1",),
    "stats": ("stats my-model", "stats my-model lm_head.weight"),
    "spectrum": ("spectrum my-adapter model.layers.0.mlp.up_proj",),
    "consolidate": ("consolidate model.gguf model-hf --dtype bf16", "consolidate my-model small --shard-size 2GB"),
    "diff": ("diff my-model my-fine-tune",),
    "repair": ("repair my-adapter --base my-model", "repair my-adapter mended --runtime vllm"),
    "merge": ("merge my-adapter merged --base my-model",),
    "score": ("score my-model --adapter my-adapter --text held-out.jsonl",),
    "sweep": ("sweep my-model --tokens 16k --budget 2GiB", "sweep --kernel loss --save loss.wbrun.json"),
    "fit": (
        "fit my-model --tokens 16k --lora-rank 16 --qlora --card 4090",
        "fit my-model --tokens 2k --lora-rank 16 --measure",
    ),
    "selftest": ("selftest", "selftest --engine ssh://gpu-box --device cuda:1"),
    "doctor": ("doctor", "doctor --engine ssh://gpu-box"),
}


def epilog(*lines: str) -> str:
    return "\n\n".join(("Examples:", *(f"$ weighbridge {line}" for line in lines)))
