import ast
import re
from pathlib import Path

import pytest

from weighbridge import engine
from weighbridge.app.present.window_wording import for_window, reword
from weighbridge.engine.runtime.requirements import install_remedy

ENGINE = Path(engine.__file__).parent
COMMAND_OR_FLAG = re.compile(
    r"(?<![\w-])--[a-z]|command.line|in a terminal|\bweighbridge [a-z]|`fit\b"
    r"|\b(hf (auth|download)|git lfs|pip install|ollama pull|ulimit -|ssh -|vllm serve)|`(cat|dmesg|ssh|\w+-smi)\b"
)
EXAMPLES = {
    "REPAIR": "`weighbridge repair`",
    "flags": "--runtime vllm and --base",
    "with_base": " with --base",
    "options[0]": "--base",
    "spelling": "--tokens",
    "tool": "nvidia-smi",
    "command": "ssh gpu-box",
    "width": "intermediate",
}
"""What the placeholders of f-strings can hold, where that matters to the wording."""
NOT_PROSE = (
    "--runtime X",
    "rocm-smi --showpids",
    "ssh -p X X",
    "fit --measure",
    "score --compare",
    "`weighbridge repair`",
)
"""Values of those placeholders, and the names of jobs."""


def sentences_in(node):
    """Yield the text of each one-line string of several words, except docstrings."""
    match node:
        case ast.Expr(ast.Constant()):
            pass
        case ast.Constant(str(text)) if " " in text and "\n" not in text:
            yield text
        case ast.JoinedStr(parts):
            text = "".join(p.value if isinstance(p, ast.Constant) else example(p) for p in parts)
            yield from sentences_in(ast.Constant(text))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from sentences_in(child)


def example(placeholder):
    return EXAMPLES.get(ast.unparse(placeholder.value), "X")


def engine_sentences():
    """Return the sentences that have a command or a flag. The recorder's are printed in the user's own terminal."""
    paths = [path for path in ENGINE.rglob("*.py") if path.parent != ENGINE / "recording"]
    paths += [ENGINE.parent / "app/client/exit_reasons.py", *ENGINE.parent.glob("app/storage/*.py")]
    sentences = {each for path in paths for each in sentences_in(ast.parse(path.read_bytes()))}
    prose = (each for each in sentences if each not in NOT_PROSE and not each.startswith("# "))  # Not Python to copy.
    return sorted(filter(COMMAND_OR_FLAG.search, prose))


def test_no_command_or_flag_in_the_engines_sentences_reaches_the_window():
    sentences = engine_sentences()
    assert len(sentences) > 80
    assert [each for each in map(for_window, sentences) if COMMAND_OR_FLAG.search(each)] == []


@pytest.mark.parametrize(
    ("remedy", "words", "command"),
    [
        (
            "Run `weighbridge repair` with --base to rename them.",
            "Use Repair… with the Base field filled in to rename them.",
            None,
        ),
        ("Plan it with `weighbridge fit`.", "Plan it in the Fit panel.", None),
        ("Run `git lfs pull` in its folder.", "Fetch the real files with Git LFS.", "git lfs pull"),
        (
            "vllm serve 'my base' --enable-lora",
            "Start the server with the settings that this adapter needs.",
            "vllm serve 'my base' --enable-lora",
        ),
    ],
)
def test_a_remedy_names_the_windows_controls_and_sets_another_programs_command_apart(remedy, words, command):
    assert reword(remedy) == (words, command)


def test_the_command_that_installs_a_package_is_offered_whole():
    words, command = reword(remedy := install_remedy(["peft"]))
    assert words.startswith("Install") and "peft" in words and remedy.endswith(command) and "pip install" in command


def test_a_line_that_is_quoted_from_the_users_log_is_left_alone():
    message = "The run ended with: train.py: error: unrecognized arguments: --batch 4 --base x"
    assert reword(message) == (message, None)
