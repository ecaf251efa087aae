"""The defects. A rule is a function from a `Case` to its faults, and a line in its module's `RULES`."""

from weighbridge.engine.adapters.checks.case import Case, Fault

from . import config, fit, names, pairs, saved, targets, tokenizer, values, vocabulary

_OF_STRUCTURE = (*names.RULES, *config.RULES, *pairs.RULES, *saved.RULES, *fit.RULES, *vocabulary.RULES, *targets.RULES)


def of_structure(case: Case) -> list[Fault]:
    """Those that the headers and the config show."""
    return [fault for rule in _OF_STRUCTURE for fault in rule(case)]


def of_contents(case: Case) -> list[Fault]:
    """Those that need the case's measurements, or the tokenizer's files."""
    return [fault for rule in (*values.RULES, *tokenizer.RULES) for fault in rule(case)]
