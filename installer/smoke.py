"""Runs an installed Weighbridge through its commands: `smoke.py PROGRAM`."""

import subprocess
import sys
import tempfile

with tempfile.TemporaryDirectory() as folder:
    for arguments in (
        "doctor",
        "sample .",
        "check model",
        "merge adapter-sound merged --base model",
        "sweep model --tokens 256 --dtype fp32 --repeats 1",
        "fit model --tokens 64 --lora-rank 4 --dtype fp32 --measure",
    ):
        subprocess.run([sys.argv[1], *arguments.split()], check=True, cwd=folder)
