"""Record sample_training.py as resources/run-died.wbrec.jsonl, without this machine's name or paths. It needs Linux."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).absolute().parent
RECORDING = SCRIPTS.parent / "resources/run-died.wbrec.jsonl"
WEIGHBRIDGE = (sys.executable, "-m", "weighbridge.app")

RECORDING.touch()  # `sample` copies it.
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([*WEIGHBRIDGE, "sample", folder], check=True)
    training = (sys.executable, str(SCRIPTS / "sample_training.py"), f"{folder}/model")
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([*WEIGHBRIDGE, "record", "--out", f"{folder}/run", "--", *training], env=environment, check=False)
    (stream,) = Path(folder, "run").iterdir()
    header, rest = stream.read_text().replace(f"{folder}/", "").replace(f"{SCRIPTS}/", "").split("\n", 1)
RECORDING.write_text(json.dumps(json.loads(header) | {"host": "sample", "pid": 1}, separators=(",", ":")) + f"\n{rest}")
