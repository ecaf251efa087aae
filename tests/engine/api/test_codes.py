import re
from pathlib import Path

from weighbridge.engine.api.codes import Code, Trait

ROOT = Path(__file__).parents[3]
ROWS = [
    (re.findall(r"`([a-z0-9-]+)`", cells[1]), [cell.strip() for cell in cells[2:-1]])
    for line in (ROOT / "docs/findings.md").read_text(encoding="utf-8").splitlines()
    if line.startswith("| `") and (cells := line.split("|"))
]


def test_the_manual_lists_exactly_the_registered_codes():
    assert {code for codes, _ in ROWS for code in codes} == {code.value for code in Code}


def test_the_manual_and_the_registry_agree_on_what_repair_fixes():
    has_a_repair = {code for codes, cells in ROWS if len(cells) == 3 and cells[2] for code in codes}
    assert has_a_repair == {code.value for code in Code if Trait.FIXED_BY_REPAIR in code.traits}


def test_every_registered_code_is_used():
    source = "".join(
        path.read_text(encoding="utf-8") for top in ("app", "engine") for path in (ROOT / top).rglob("*.py")
    )
    assert set(re.findall(r"\bCode\.([A-Z0-9_]+)", source)) == {code.name for code in Code}
