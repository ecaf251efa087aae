"""Loads a training config's keys and values from YAML, JSON or a training_args.bin."""

from pathlib import Path

import yaml

from weighbridge.engine.api.errors import BadRequest, CannotOpen, reporting_read_errors
from weighbridge.engine.checkpoints.json_files import decode_text, read_json_object

from .config_file import ConfigFile
from .saved_arguments import load_saved_arguments

_MAX_BYTES = 1 << 20
_GIVE_A_CONFIG = "Give the config that you pass to TRL, Axolotl or LLaMA-Factory."


def load_config_file(path: Path) -> ConfigFile:
    with reporting_read_errors(path):
        size_bytes = path.stat().st_size
        if not path.is_file():
            raise CannotOpen(f"{path} is not a file.", file=path, remedy=_GIVE_A_CONFIG)
        if path.suffix.lower() == ".json":
            return ConfigFile(path, "json", read_json_object(path, []))
        if size_bytes > _MAX_BYTES:
            raise BadRequest(f"{path.name} is over 1 MiB, too large for a config.", file=path, remedy=_GIVE_A_CONFIG)
        raw = path.read_bytes()
    if path.suffix.lower() == ".bin":
        return load_saved_arguments(path, raw)
    return _load_yaml(path, decode_text(raw)[0].replace("\N{NO-BREAK SPACE}", " "))  # As copied from a web page.


def _load_yaml(path: Path, text: str) -> ConfigFile:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if not isinstance(root, yaml.MappingNode):
            raise BadRequest(f"{path.name} has no `key: value` lines.", file=path, remedy=_GIVE_A_CONFIG)
        _refuse_endless_aliases(path, root)
        values = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets Python's own errors through, for an impossible date or a value that does not suit its tag.
        remedy = "Correct it. Indent with spaces, and put quotes around a value that holds a colon."
        raise BadRequest(f"{path.name} is not valid YAML: {_describe(error)}.", file=path, remedy=remedy) from error
    lines = {key.value: key.start_mark.line + 1 for key, _ in root.value if isinstance(key, yaml.ScalarNode)}
    return ConfigFile(path, "yaml", values, lines)


def _describe(error: Exception) -> str:
    if not (isinstance(error, yaml.MarkedYAMLError) and error.problem_mark):
        return str(error).partition("\n")[0]
    start = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return f"on line {error.problem_mark.line + 1}, {error.problem}{start}"


def _refuse_endless_aliases(path: Path, root: yaml.Node) -> None:
    """Add up the document's size with every alias written out, since a few lines can stand for billions of values."""
    waiting, least_bytes = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.MappingNode):
            waiting += [each for pair in node.value for each in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        if (least_bytes := least_bytes + len(node.value)) > _MAX_BYTES:
            message = f"{path.name} is over 1 MiB once its aliases are written out."
            raise BadRequest(message, file=path, remedy="Remove the aliases that repeat or contain each other.")
