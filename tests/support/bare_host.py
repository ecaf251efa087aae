"""A pytest plugin for a host that lacks some of our packages: `-p support.bare_host`.

A test that fails for want of a package that is really absent is skipped, with that reason.
`--rehearse` selects the CPU's twins of the GPU tests, one case of each.
"""

import re
from importlib.util import find_spec

import pytest

# How Python says that a package is absent, and how a job's finding does.
_ABSENT = re.compile(r"No module named '(\w+)'|needs the Python package (\w+)")
_OPTIONAL = ("bitsandbytes", "gguf", "msgspec", "peft", "platformdirs", "pynvml", "sentencepiece", "trl")


def pytest_addoption(parser):
    parser.addoption("--rehearse", action="store_true", help="Run one case of each GPU test, on the CPU.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rehearse"):
        firsts = {}
        for item in items:
            if hasattr(item, "callspec") and item.callspec.params.get("device") == "cpu":
                firsts.setdefault((item.path, item.originalname), item)
        items[:] = firsts.values()


def _skipped_if_absent(report, path):
    if report.failed:
        named = {"".join(groups) for groups in _ABSENT.findall(report.longreprtext)}
        if absent := [name for name in _OPTIONAL if name in named and not find_spec(name)]:
            report.outcome, report.longrepr = "skipped", (str(path), 0, f"needs {absent[0]}, which is not installed")
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _skipped_if_absent((yield), collector.path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _skipped_if_absent((yield), item.path)
