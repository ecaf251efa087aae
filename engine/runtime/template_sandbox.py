"""A helper process that renders a chat template in Jinja's sandbox, with the filters and globals of transformers.

The sandbox keeps a template from reaching Python, but not from looping or allocating without end. `LIMITS` does that.
"""

import json
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from weighbridge.engine.runtime.helper_processes import Answer, Limits, answer_with, short_message
from weighbridge.engine.runtime.requirements import is_too_old

LIMITS = Limits(cpu_seconds=3, wall_seconds=15, memory_bytes=512 << 20)
MAX_CHARACTERS = 1_000_000
"""The limit on a template's length, and on that of a rendered chat."""


class _Refusal(Exception):
    """The template itself called `raise_exception`, because the chat is not of the form that it is for."""


def render_chats(template: str, chats: list[dict[str, Any]]) -> Answer:
    """Render the template once for each dict of variables in `chats`.

    The answer has "syntax_error", "past_limit" or "chats". Each of those chats has "text", "refusal" or "error".
    """
    import jinja2

    if is_too_old("jinja2"):
        return {"unknown": f"the sandbox of Jinja {jinja2.__version__} is known to be unsafe"}
    try:
        compiled = _environment().from_string(template)
        return {"chats": [_render(compiled, variables) for variables in chats]}
    except jinja2.TemplateSyntaxError as error:
        return {"syntax_error": f"on line {error.lineno}: {short_message(error)}"}
    except (MemoryError, OverflowError, RecursionError):
        return {"past_limit": True}


def _render(compiled: Any, variables: dict[str, Any]) -> dict[str, str]:
    pieces, length = [], 0
    try:
        for piece in compiled.generate(variables):
            pieces.append(piece)
            if (length := length + len(piece)) > MAX_CHARACTERS:
                raise OverflowError
    except (MemoryError, OverflowError, RecursionError):
        raise
    except Exception as error:
        return {"refusal" if isinstance(error, _Refusal) else "error": short_message(error)}
    return {"text": "".join(pieces)}


def _environment() -> Any:
    from jinja2 import ext, nodes, parser, sandbox

    class GenerationTag(ext.Extension):
        """Accepts `{% generation %}`, which marks the assistant's tokens for training and leaves the text as it is."""

        tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

        def parse(self, parser: parser.Parser) -> nodes.Node:
            next(parser.stream)
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[GenerationTag, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda format: datetime.now().strftime(format))
    return environment


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Replace Jinja's own filter, which escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: object) -> NoReturn:
    raise _Refusal(message)


if __name__ == "__main__":
    LIMITS.apply_to_this_process()
    answer_with(render_chats)
