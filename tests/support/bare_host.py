"""A pytest plugin for a host that lacks some of our packages: `-p support.bare_host`.

A test that fails because an optional package is not installed is skipped, with that reason.
`--rehearse` selects one CPU case of each test that also runs on a GPU.
"""

import re
from importlib.util import find_spec

import pytest

# Matches Python's error for a missing package, and the message of a job's finding for one.
_MISSING_PACKAGE = re.compile(r"No module named '(\w+)'|needs the Python package (\w+)")
_OPTIONAL = ("bitsandbytes", "gguf", "msgspec", "peft", "platformdirs", "pynvml", "sentencepiece", "trl")


def pytest_addoption(parser):
    parser.addoption("--rehearse", action="store_true", help="Run one case of each GPU test, on the CPU.")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--rehearse"):
        first_cases = {}
        for item in items:
            if hasattr(item, "callspec") and item.callspec.params.get("device") == "cpu":
                first_cases.setdefault((item.path, item.originalname), item)
        items[:] = first_cases.values()


def _skip_if_package_missing(report, path):
    if report.failed:
        named = {"".join(groups) for groups in _MISSING_PACKAGE.findall(report.longreprtext)}
        if absent := [name for name in _OPTIONAL if name in named and not find_spec(name)]:
            report.outcome, report.longrepr = "skipped", (str(path), 0, f"needs {absent[0]}, which is not installed")
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return _skip_if_package_missing((yield), collector.path)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _skip_if_package_missing((yield), item.path)
