"""Writes train.txt and held-out.txt: weighing tickets, whose fixed form a few steps of training can learn."""

import random
from pathlib import Path

LOADS = ("gravel", "barley", "scrap", "timber", "sand")

chance = random.Random(0)
for name, count in (("train.txt", 80), ("held-out.txt", 12)):
    weights = ((chance.randrange(20, 44), chance.randrange(8, 16)) for _ in range(count))
    lines = (f"TICKET | {chance.choice(LOADS)} | gross {a} t | tare {b} t | net {a - b} t\n" for a, b in weights)
    Path(name).write_text("".join(lines), encoding="utf-8")
