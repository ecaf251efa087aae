"""Where the tokenizer that was saved with the adapter differs from the base's, which is the one that servers use."""

from collections.abc import Iterator

from weighbridge.engine.adapters.checks.case import Case, Fault
from weighbridge.engine.adapters.tokenizers import TokenizerFiles
from weighbridge.engine.api.codes import Code
from weighbridge.engine.util.units import plural, some_of

_REMEDY = "Serve it with the adapter's tokenizer and template, or merge it, which takes them along."


def differences(case: Case) -> Iterator[Fault]:
    if not case.base:
        return
    own, theirs = TokenizerFiles(case.adapter.file.parent), TokenizerFiles(case.base.checkpoint.folder)
    if not own.has_same_vocabulary_file(theirs) and own.ids and theirs.ids and own.ids != theirs.ids:
        tokens = [token for token in own.ids | theirs.ids if own.ids.get(token) != theirs.ids.get(token)]
        message = (
            f"The adapter's tokenizer has {len(own.ids):,} tokens and the base's {len(theirs.ids):,}. "
            f"They differ in {plural(len(tokens), 'token')}: {some_of(tokens)}."
        )
        yield case.fault("warning", Code.TOKENIZER_DIFFERS, message, _REMEDY, file="tokenizer.json")
    if own.end_of_text and theirs.end_of_text and own.end_of_text != theirs.end_of_text:
        message = f"The adapter ends its text with {own.end_of_text}, and the base with {theirs.end_of_text}."
        message += " With the base's, generation may never stop."
        yield case.fault("warning", Code.EOS_DIFFERS, message, _REMEDY, file="tokenizer_config.json")
    if own.chat_template and theirs.end_of_text and own.chat_template != theirs.chat_template:
        how = "differs from the base's" if theirs.chat_template else "is one that the base lacks"
        message = f"The adapter's chat template {how}, so its prompts would not look as they did in training."
        yield case.fault("warning", Code.CHAT_TEMPLATE_DIFFERS, message, _REMEDY, file=own.template_file)


RULES = (differences,)
