"""What the Config, Tokens and Chat template views show, and which findings belong beside each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.events import Done, Event, Failed
from weighbridge.engine.api.findings import Finding, worst_first
from weighbridge.engine.api.requests import DescribeModel
from weighbridge.engine.api.results.description import ChatTemplate, ConfigFile, ModelDescription, SpecialToken

_ABOUT_CONFIG = (Code.CONFIG_MISSING, Code.BAD_METADATA)
_ABOUT_TEMPLATE = (Code.BAD_CHAT_TEMPLATE, Code.STOP_TOKEN_MISMATCH)
_ABOUT_TOKENS = (Code.TOKENIZER_MISSING, Code.TOKENS_PAST_EMBEDDING, Code.TOKENS_UNTRAINED, Code.STOP_TOKEN_MISMATCH)
_ABOUT_TOKENIZER = (Code.BAD_TOKENIZER, Code.TOKENIZER_UNCHECKED)
_TOKENIZER_FILE = re.compile(r".*(token|vocab|merges|tekken).*\.(json|txt)|.*\.(model|tiktoken)")


class DescriptionState:
    """The description of the model at `path`, once it has been asked for. `failure` says why there is none."""

    def __init__(self, path: str = "") -> None:
        self.path = path
        self.result: ModelDescription | None = None
        self.failure: Finding | None = None
        self.was_requested = False
        self.check_findings: tuple[Finding, ...] = ()

    def begin(self) -> DescribeModel:
        self.was_requested, self.failure = True, None
        return DescribeModel(self.path)

    def add_event(self, event: Event) -> None:
        match event:
            case Done(ModelDescription() as result):
                self.result = result
            case Failed(finding):
                self.failure = finding

    @property
    def config_findings(self) -> list[Finding]:
        configs = self.result.configs if self.result else ()
        return [
            finding
            for finding in self._findings()
            if finding.code in _ABOUT_CONFIG or any(_is_about_config(finding, config) for config in configs)
        ]

    @property
    def token_findings(self) -> list[Finding]:
        return [finding for finding in self._findings() if _is_about_tokens(finding)]

    @property
    def template_findings(self) -> list[Finding]:
        if not self.result:
            return []
        return [finding for finding in self._findings() if _is_about_template(finding, self.result.chat_template)]

    def _findings(self) -> tuple[Finding, ...]:
        """Return the check's findings, and those of the description that the check has not made too."""
        known = {(each.code, each.file) for each in self.check_findings}
        own = (each for each in (self.result.findings if self.result else ()) if (each.code, each.file) not in known)
        return worst_first([*self.check_findings, *own])


def _is_about_config(finding: Finding, config: ConfigFile) -> bool:
    """Return whether a finding is about this file. A GGUF file holds the weights too, so there it must name a key."""
    return finding.file == config.name and (config.name.endswith(".json") or bool(named_fields(config, [finding])))


def _is_about_tokens(finding: Finding) -> bool:
    file = finding.file or ""
    if finding.code in _ABOUT_TOKENS or _TOKENIZER_FILE.fullmatch(file):
        return finding.code is not Code.BAD_CHAT_TEMPLATE
    return finding.code in _ABOUT_TOKENIZER and not file.endswith((".json", ".jinja"))


def _is_about_template(finding: Finding, template: ChatTemplate) -> bool:
    if template.source:
        is_unchecked = (finding.code, finding.file) == (Code.TOKENIZER_UNCHECKED, template.file)
        return finding.code in _ABOUT_TEMPLATE or is_unchecked
    if (finding.code, finding.file) == (Code.TOKENIZER_UNCHECKED, None):  # It may not have been downloaded.
        return True
    is_damaged = finding.file == template.file and finding.code not in _ABOUT_TOKENS
    return is_damaged and template.file.endswith((".json", ".jinja"))


def named_fields(config: ConfigFile, findings: Iterable[Finding]) -> dict[tuple[str, ...], Finding]:
    """Map the path of each field that a finding about this file names to the first such finding.

    A nested field may be named by its own key alone, if no other field has that key and it is not a plain word.
    """
    key_counts = Counter(field.path[-1] for field in config.fields)
    named: dict[tuple[str, ...], Finding] = {}
    for finding in (each for each in findings if each.file == config.name):
        words = set(re.findall(r"[\w-]+(?:\.[\w-]+)*", f"{finding.message} {finding.remedy}"))
        for path in (field.path for field in config.fields):
            key = path[-1]
            if ".".join(path) in words or (key in words and "_" in key and key_counts[key] == 1):
                named.setdefault(path, finding)
    return named


def named_tokens(tokens: Sequence[SpecialToken], findings: Iterable[Finding]) -> dict[int, Finding]:
    """Map the id of each token that a finding names to the first such finding. A plain word counts only with its id."""
    named: dict[int, Finding] = {}
    for finding in findings:
        for text, token in split_at_tokens(finding.message, tokens):
            if token and (not re.fullmatch(r"[\w.,:;]+", text) or f"{text} (id {token.id})" in finding.message):
                named.setdefault(token.id, finding)
    return named


def named_line(findings: Iterable[Finding]) -> int | None:
    """Return the line of the template, counted from 1, that a finding names."""
    lines = (re.search(r"on line ([0-9]{1,9}):", finding.message) for finding in findings)
    return next((int(match[1]) for match in lines if match), None)


def split_at_tokens(text: str, tokens: Sequence[SpecialToken]) -> Iterator[tuple[str, SpecialToken | None]]:
    """Yield the pieces of a text, each with its token if it is one. The longest token wins, and whitespace is text."""
    present = {token.text: token for token in tokens if token.text.strip() and token.text in text}
    pattern = "|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    for piece in filter(None, re.split(f"({pattern})", text) if present else [text]):
        yield piece, present.get(piece)
