"""Renders a tokenizer's chat template on a sample chat."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from weighbridge.engine.api.events import Job
from weighbridge.engine.runtime import helper_processes
from weighbridge.engine.runtime.template_sandbox import LIMITS, MAX_CHARACTERS

from .files import TokenizerFiles

_SYSTEM = "Answer briefly"
_QUESTION, _REPLY, _NEXT_QUESTION = "What does a litre of water weigh", "About one kilogram", "And a litre of oil"
_TURNS = (("user", _QUESTION), ("assistant", _REPLY), ("user", _NEXT_QUESTION))

Failure = Literal["syntax_error", "past_limit", "error", "refusal", "no_messages", "unknown"]


@dataclass(frozen=True)
class SampleChat:
    """What a chat template makes of a question, a reply and a second question.

    `prompt` is the whole chat, ready for the next reply. `finished` is the chat up to the first reply, as in training.
    Both are empty if there is no template, or if it could not be rendered. Then `failure` and `cause` say why.
    """

    prompt: str = ""
    finished: str = ""
    failure: Failure | None = None
    cause: str = ""

    @property
    def after_last_reply(self) -> str | None:
        """Return what follows the reply that ends a chat, or None if the template does not show replies."""
        return self.finished.rpartition(_REPLY)[2] if _REPLY in self.finished else None

    @property
    def between_turns(self) -> str:
        """Return what comes between a reply and the next question."""
        return self.prompt.partition(_REPLY)[2].partition(_NEXT_QUESTION)[0]


@contextmanager
def rendering_sample_chat(files: TokenizerFiles) -> Iterator[Callable[[], Job[SampleChat]]]:
    """Start rendering the chat template in a helper process, and yield a generator function that waits for it."""
    template = files.chat_template
    if not template or len(template) > MAX_CHARACTERS:

        def skip() -> Job[SampleChat]:
            yield None
            return SampleChat(failure="past_limit" if template else None)

        yield skip
        return
    arguments = (template, [files.special_tokens | chat for chat in _chats()])
    with helper_processes.ask_helper("runtime.template_sandbox", arguments, "Rendering the template", LIMITS) as answer:

        def wait() -> Job[SampleChat]:
            return _first_rendered((yield from answer()))

        yield wait


def render_sample_chat(files: TokenizerFiles) -> Job[SampleChat]:
    with rendering_sample_chat(files) as wait:
        return (yield from wait())


def _chats() -> Iterator[dict[str, Any]]:
    """Yield the variables for a prompt and then for a finished chat, in each form that a template may demand."""
    for turns in (_TURNS, (("system", _SYSTEM), *_TURNS)):
        for has_parts in (False, True):  # A vision model's template may take only a list of parts.
            messages = [
                {"role": role, "content": [{"type": "text", "text": text}] if has_parts else text}
                for role, text in turns
            ]
            for chat, is_prompt in ((messages, True), (messages[:-1], False)):
                yield {"messages": chat, "add_generation_prompt": is_prompt, "tools": None, "documents": None}


def _first_rendered(answer: helper_processes.Answer) -> SampleChat:
    """Return the first form of the chat that the template shows, or else the reason why it shows none."""
    failure: Failure
    for failure in ("past_limit", "syntax_error", "unknown"):
        if failure in answer:
            return SampleChat(failure=failure, cause=str(answer[failure]))
    prompts, finished = answer["chats"][::2], answer["chats"][1::2]
    for prompt, ended in zip(prompts, finished, strict=True):
        if _NEXT_QUESTION in prompt.get("text", ""):
            return SampleChat(prompt["text"], ended.get("text", ""))
    for failure in ("refusal", "error"):
        if failure in prompts[0]:
            return SampleChat(failure=failure, cause=prompts[0][failure])
    return SampleChat(failure="no_messages")
