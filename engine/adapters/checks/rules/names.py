"""Tensor names that PEFT will not match. It warns, and then runs as the base model."""

from collections import defaultdict
from collections.abc import Iterator

from weighbridge.engine.adapters import keys
from weighbridge.engine.adapters.checks.case import EXPORT, REPAIR, Case, Fault
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import plural, some_of

_CAUSES = {
    Code.WRAPPER_PREFIX: "the name of a wrapper, left by torch.compile, DDP, FSDP or a training loop",
    Code.BAD_ROOT_PREFIX: f"{keys.ROOT} twice or not at all",
    Code.ADAPTER_NAME_IN_KEY: "the adapter's own name, which PEFT adds again",
}


def spoilt_names(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if not adapter.is_peft_lora:
        return
    parsed = {name: keys.parse(name) for name in adapter.tensors}
    collide = len({key.clean for key in parsed.values()}) < len(parsed)
    by_code = defaultdict(list)
    for name, key in parsed.items():
        for code in key.faults:
            by_code[code].append(name)
    for code, names in by_code.items():
        message = (
            f"{len(names):,} of {plural(len(parsed), 'tensor name')} have {_CAUSES[code]}: {names[0]} should be "
            f"{parsed[names[0]].clean}. PEFT only warns, and runs without them."
        )
        remedy = f"Some would collide if renamed. {EXPORT}, by itself." if collide else f"{REPAIR} renames them."
        spoilt = [module for module in adapter.modules if any(code in parsed[a.name].faults for a in module.arrays)]
        yield case.fault("error", code, message, remedy, spoilt, tensor=names[0])


def spare_copies(case: Case) -> Iterator[Fault]:
    if case.adapter.is_peft_lora and (names := [n for n in case.adapter.tensors if keys.parse(n).role == "spare"]):
        message = f"PEFT saved second copies, which it may warn about but does not need: {some_of(names)}."
        yield case.fault("note", Code.SPARE_COPIES, message, f"Do nothing. {REPAIR} leaves them out.", tensor=names[0])


def unread_tensors(case: Case) -> Iterator[Fault]:
    adapter = case.adapter
    if method := adapter.settings.other_method:
        message = f"This is {method}. Its files and values were checked, but not its names, shapes or settings."
        yield case.fault("note", Code.METHOD_UNCHECKED, message, "Load it in PEFT, and mind any warning.")
    elif names := adapter.unread:
        message = (
            f"Only the values of {plural(len(names), 'tensor')} were checked, as not plain LoRA: {some_of(names)}."
        )
        yield case.fault(
            "note", Code.METHOD_UNCHECKED, message, "Try it in the program that it is for.", tensor=names[0]
        )


RULES = (spoilt_names, spare_copies, unread_tensors)
