"""Answers the engine's questions to transformers in this process, which has imported it already.

A helper process spends seconds on that import, for every question.
"""

import json
from contextlib import contextmanager
from importlib import import_module

from weighbridge.engine.runtime import helper_processes

_MODULES = ("checkpoints.checks.trial_load", "adapters.base.model_structure")
_ask_real_helper = helper_processes.ask_helper


@contextmanager
def ask_helper(module, arguments, *others, **options):
    """Stand in for `helper_processes.ask_helper`. Each of the modules answers with the function of its own name."""
    if module not in _MODULES:
        with _ask_real_helper(module, arguments, *others, **options) as wait:
            yield wait
        return

    def wait():
        yield None
        function = getattr(import_module(f"weighbridge.engine.{module}"), module.rpartition(".")[2])
        try:
            return json.loads(json.dumps(function(*json.loads(json.dumps(arguments)))))
        except Exception as error:
            return {"unknown": helper_processes.short_message(error)}

    yield wait
