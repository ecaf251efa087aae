"""The real model that the tests and benchmarks use."""

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def smollm2(**options):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(SMOLLM2, **options)
