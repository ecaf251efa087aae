"""The optimizers that a run can be planned with, and what Trainer calls them."""

from typing import Literal, NamedTuple

Optimizer = Literal[
    "adamw",
    "adamw-fused",
    "adamw-8bit",
    "paged-adamw-8bit",
    "paged-adamw-32bit",
    "sgd",
    "adafactor",
    "adagrad",
    "rmsprop",
    "rmsprop-8bit",
    "lion",
    "lion-8bit",
    "paged-lion-8bit",
    "paged-lion-32bit",
    "ademamix",
    "ademamix-8bit",
    "paged-ademamix-8bit",
    "paged-ademamix-32bit",
]


class OptimizerSpec(NamedTuple):
    """An optimizer's title, and the library and class that implement it.

    `trainer_names` are the values of Trainer's `optim` argument that select this optimizer. Weighbridge uses the first
    when it writes that argument.
    """

    title: str
    library: Literal["torch", "bitsandbytes", "transformers"]
    class_name: str
    trainer_names: tuple[str, ...]

    @property
    def is_paged(self) -> bool:
        """Whether the optimizer's state is in unified memory, which the driver moves to RAM when the GPU is full."""
        return self.class_name.startswith("Paged")


def _bitsandbytes(title: str, class_name: str, *trainer_names: str) -> OptimizerSpec:
    return OptimizerSpec(title, "bitsandbytes", class_name, trainer_names)


OPTIMIZERS: dict[Optimizer, OptimizerSpec] = {
    "adamw": OptimizerSpec("AdamW", "torch", "AdamW", ("adamw_torch",)),
    "adamw-fused": OptimizerSpec("fused AdamW", "torch", "AdamW", ("adamw_torch_fused",)),
    "adamw-8bit": _bitsandbytes("8-bit AdamW", "AdamW8bit", "adamw_bnb_8bit", "adamw_8bit"),
    "paged-adamw-8bit": _bitsandbytes("paged 8-bit AdamW", "PagedAdamW8bit", "paged_adamw_8bit"),
    "paged-adamw-32bit": _bitsandbytes("paged AdamW", "PagedAdamW32bit", "paged_adamw_32bit"),
    "sgd": OptimizerSpec("SGD", "torch", "SGD", ("sgd",)),
    "adafactor": OptimizerSpec("Adafactor", "transformers", "Adafactor", ("adafactor",)),
    "adagrad": OptimizerSpec("Adagrad", "torch", "Adagrad", ("adagrad",)),
    "rmsprop": OptimizerSpec("RMSprop", "torch", "RMSprop", ("rmsprop",)),
    "rmsprop-8bit": _bitsandbytes("8-bit RMSprop", "RMSprop8bit", "rmsprop_bnb_8bit"),
    "lion": _bitsandbytes("Lion", "Lion32bit", "lion_32bit"),
    "lion-8bit": _bitsandbytes("8-bit Lion", "Lion8bit", "lion_8bit"),
    "paged-lion-8bit": _bitsandbytes("paged 8-bit Lion", "PagedLion8bit", "paged_lion_8bit"),
    "paged-lion-32bit": _bitsandbytes("paged Lion", "PagedLion32bit", "paged_lion_32bit"),
    "ademamix": _bitsandbytes("AdEMAMix", "AdEMAMix", "ademamix"),
    "ademamix-8bit": _bitsandbytes("8-bit AdEMAMix", "AdEMAMix8bit", "ademamix_8bit"),
    "paged-ademamix-8bit": _bitsandbytes("paged 8-bit AdEMAMix", "PagedAdEMAMix8bit", "paged_ademamix_8bit"),
    "paged-ademamix-32bit": _bitsandbytes("paged AdEMAMix", "PagedAdEMAMix32bit", "paged_ademamix_32bit"),
}


def parse_optimizer(text: str) -> Optimizer:
    """Return the optimizer that `text` names, by Weighbridge's name or Trainer's. Upper and lower case both work."""
    typed = text.strip().lower()
    for name, spec in OPTIMIZERS.items():
        if typed.replace("_", "-") == name or typed.replace("-", "_") in spec.trainer_names:
            return name
    raise ValueError(f"{text!r} is not one of {', '.join(OPTIMIZERS)}.")
