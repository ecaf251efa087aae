"""Takes an installed Weighbridge through a whole fine-tune, in the current folder. Usage: flow.py PROGRAM MODEL.

Run it with a Python that has transformers and PEFT, which stands for the user's training environment.
"""

import json
import math
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

PROGRAM, BASE = sys.argv[1:]
HERE = Path(__file__).parent


def weighbridge(command: str) -> Any:
    """Run a command, which must succeed, and return its JSON."""
    words = [BASE if word == "BASE" else word for word in shlex.split(command)]
    finished = subprocess.run([PROGRAM, *words, "--json"], stdout=subprocess.PIPE, check=False)
    if finished.returncode:
        sys.exit(f"`weighbridge {command}` failed:\n{finished.stdout.decode()}")
    print(f"ok  weighbridge {command}", flush=True)
    return json.loads(finished.stdout)


def main() -> None:
    subprocess.run([sys.executable, HERE / "tickets.py"], check=True)
    weighbridge("check BASE")
    plan = weighbridge("fit BASE --trainer transformers --tokens 64 --batch 2 --lora-rank 8 --dtype fp32 --card 4090")
    assert plan["stock"]["fits"]

    training = [sys.executable, str(HERE / "fine_tune.py"), BASE, "train.txt", "run"]
    subprocess.run([PROGRAM, "record", "--out", "recording", "--", *training], check=True)
    assert len(weighbridge("explain recording")["steps"]) == 12
    assert "can-resume" in [each["code"] for each in weighbridge("check run --base BASE")["findings"]]

    scores = weighbridge("score BASE --adapter run --text held-out.txt --compare")
    best, base_loss = scores["best"], scores["base"]["loss"]
    assert len(scores["checkpoints"]) == 3 and best["loss"] < base_loss
    weighbridge(f"merge {shlex.quote(best['path'])} merged --base BASE --dtype fp32")
    assert not weighbridge("check merged")["findings"]
    assert weighbridge("diff BASE merged")["tensors"]
    merged_loss = weighbridge("score merged --text held-out.txt")["base"]["loss"]
    print(
        f"Held-out loss: {base_loss:.4f} for the base, {best['loss']:.4f} at {best['name']}, {merged_loss:.4f} merged."
    )
    assert math.isclose(merged_loss, best["loss"], rel_tol=1e-3)


if __name__ == "__main__":
    main()
