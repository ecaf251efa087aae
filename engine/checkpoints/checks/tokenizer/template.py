"""Reports a chat template that cannot be rendered, or that never ends the assistant's turn."""

from collections.abc import Iterator

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding, Severity
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.checkpoints.tokenizer_files.sample_chat import SampleChat
from weighbridge.engine.checkpoints.tokenizer_files.stop_tokens import TOKEN_LIKE, StopTokens, end_of_turn_tokens
from weighbridge.engine.runtime.requirements import install_remedy
from weighbridge.engine.runtime.template_sandbox import LIMITS, MAX_CHARACTERS

_REPLACE = "Correct the template, or copy the one that the model was trained with."


def unrendered_template(files: TokenizerFiles, chat: SampleChat) -> Iterator[Finding]:
    """Report why the sample chat could not be rendered. A template that is made for other input gets only a note."""

    def finding(severity: Severity, message: str, remedy: str = _REPLACE) -> Finding:
        code = Code.TOKENIZER_UNCHECKED if severity == "note" else Code.BAD_CHAT_TEMPLATE
        return Finding(severity, code, files.chat_template_file, f"The chat template {message}", remedy)

    try_it = "No action is needed if it is made for another kind of input. Try it with apply_chat_template."
    match chat.failure:
        case "syntax_error":
            yield finding("error", f"is not valid Jinja, so apply_chat_template fails {chat.cause}.")
        case "error":
            yield finding("warning", f"fails on a plain chat: {chat.cause}.")
        case "past_limit":
            limits = f"{LIMITS.cpu_seconds} s, {LIMITS.memory_bytes >> 20} MiB or {MAX_CHARACTERS:,} characters"
            yield finding("warning", f"passed the limit of {limits} on a short chat, and may hang a server.")
        case "no_messages" if "messages" not in (files.chat_template or ""):
            yield finding("error", "never reads `messages`, so every chat gives the same prompt.")
        case "no_messages":
            yield finding("warning", "leaves the user's message out of the prompt.", f"{_REPLACE} {try_it}")
        case "refusal":
            yield finding("note", f"was not checked, because it refuses a plain chat: {chat.cause}.", try_it)
        case "unknown":
            yield finding("note", f"was not checked: {chat.cause}.", install_remedy(["jinja2"]))


def endless_turn(files: TokenizerFiles, chat: SampleChat, stops: StopTokens) -> Iterator[Finding]:
    """Report a template that puts no token after a reply, so that a model trained with it has nothing to stop on."""
    tokens, ending = files.tokens, chat.after_last_reply
    if ending is None or not (tokens and tokens.is_exact) or files.has_custom_code:
        return
    if end_of_turn_tokens(files, chat) or any(each in chat.between_turns for each in stops.strings):
        return
    if marker := TOKEN_LIKE.search(ending):
        # The tokenizer's class may add the marker as its default EOS token, or the next turn's opening may stop.
        if any(tokens.ids.get(each) in stops.ids for each in TOKEN_LIKE.findall(chat.between_turns)):
            return
        cause = f"ends a reply with {marker[0]}, which the tokenizer does not keep as one token"
        remedy = "Use the template that was made for this tokenizer, or add the token and train its rows."
    else:
        cause = "puts no special token after a reply"
        remedy = "Add {{ eos_token }} after the assistant's message before training, or serve with a stop string."
    message = f"The chat template {cause}, so generation may not stop at the end of a turn."
    yield Finding("warning", Code.BAD_CHAT_TEMPLATE, files.chat_template_file, message, remedy)
