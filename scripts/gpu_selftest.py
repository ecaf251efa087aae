"""Run the self-test for gpu_report.py: print its table, and save its JSON. Usage: gpu_selftest.py DEVICE FILE."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from support.jobs import command, result_of
from weighbridge.app.present import selftest_text
from weighbridge.engine.api.findings import has_error
from weighbridge.engine.api.requests import Selftest
from weighbridge.engine.api.results.selftest import SelftestReport


def run(device: str) -> SelftestReport:
    """Use the real command, with its worker process, if this Python has the command line's packages."""
    try:
        import msgspec

        import weighbridge.app.cli.application  # noqa: F401
    except ImportError as error:
        print(f"Skipped the command line, which needs {error.name}: the self-test runs in this process instead.\n")
        return result_of(Selftest(device))
    finished = command("selftest", "--device", device, "--json", "--engine", "builtin")
    try:
        return msgspec.json.decode(finished.stdout, type=SelftestReport)
    except msgspec.DecodeError:
        sys.exit(f"The self-test did not finish.\n{finished.stdout}{finished.stderr}")


if __name__ == "__main__":
    report = run(sys.argv[1])
    Path(sys.argv[2]).write_text(json.dumps(asdict(report), indent=1), encoding="utf-8")
    print("\n".join(selftest_text.lines(report)))
    sys.exit(int(has_error(report.findings)))
