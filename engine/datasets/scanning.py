"""Tokenises a whole dataset file in the background, and remembers the lengths for the next plan."""

from array import array
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import BadRequest, reporting_read_errors
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.training import Trainer
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG, TOKENIZER_FILES
from weighbridge.engine.checkpoints.tokenizer_files import TokenizerFiles
from weighbridge.engine.runtime.progress import StopFlag, in_thread
from weighbridge.engine.util.units import plural

from .collation import TRL_TRAINERS
from .counting import count_tokens
from .examples import BadRecord, Example, ExampleReader
from .lengths import Lengths
from .records import read_records
from .tokenising import load_tokenizer, takes_sharegpt_speakers

_BATCH_EXAMPLES, _BATCH_CHARACTERS = 256, 1 << 18
_MAX_REMEMBERED = 4


class Scan(NamedTuple):
    """The lengths of all a file's examples, and the findings from reading it."""

    lengths: Lengths
    findings: tuple[Finding, ...]


_remembered: dict[Hashable, Scan] = {}
"""The latest scans, the oldest first. The window plans again whenever a control changes."""


def scan(path: Path, model_folder: Path, model_name: str, trainer: Trainer) -> Job[Scan]:
    """Return the lengths that this trainer would give the file's examples, with the tokenizer in `model_folder`."""
    with reporting_read_errors(path):
        identity = _identity(path)
    if not path.is_file():
        raise BadRequest(f"{path} is not a file.", file=path, remedy="Give one JSONL, JSON, CSV, Parquet or text file.")
    tokenizer_files = chain.from_iterable(map(model_folder.glob, (MODEL_CONFIG, *TOKENIZER_FILES)))
    tokenizer_identity = frozenset(_identity(each) for each in tokenizer_files if each.is_file())
    key = identity, tokenizer_identity, trainer if trainer in TRL_TRAINERS else None
    if not (found := _remembered.pop(key, None)):
        scanner = _Scanner(path, trainer)
        try:
            found = yield from in_thread(lambda: scanner.run(model_folder, model_name), lambda: scanner.status)
        finally:  # After a cancel the thread ends with its batch, and the job does not wait for that.
            scanner.stop.set()
    _remembered[key] = found
    if len(_remembered) > _MAX_REMEMBERED:
        del _remembered[next(iter(_remembered))]
    return found


def _identity(path: Path) -> Hashable:
    stat = path.stat()
    return path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


class _Scanner:
    """One pass over a file. Another thread may read its `status` and set its `stop`."""

    def __init__(self, path: Path, trainer: Trainer) -> None:
        self.status, self.stop = Status("Loading the tokenizer"), StopFlag()
        self._path, self._trainer = path, trainer
        self._packed, self._findings = array("q"), list[Finding]()
        self._empty_records, self._first_empty = 0, ""

    def run(self, model_folder: Path, model_name: str) -> Scan:
        tokenizer = load_tokenizer(model_folder, model_name)
        if not tokenizer.chat_template:  # A vision-language model may keep its template with its processor.
            tokenizer.chat_template = TokenizerFiles(model_folder).read_json("chat_template.json").get("chat_template")
        reader = ExampleReader(
            wants_pairs=self._trainer == "dpo",
            has_chat_template=bool(tokenizer.chat_template),
            renames_speakers=self._trainer != "sft" or not takes_sharegpt_speakers(tokenizer),
        )
        self.status = Status(f"Reading {self._path.name}")
        for batch in self._batches(reader):
            self._count(tokenizer, batch)
        if not self._packed:
            message = f"{self._path.name} has no examples{': all its records are empty' * bool(self._empty_records)}."
            raise BadRequest(message, file=self._path, remedy="Give a file with some text in it.")
        packed = np.frombuffer(self._packed, np.int64)
        packed.sort()
        return Scan(Lengths(packed[::-1]), (*self._findings, *self._remarks(reader)))

    def _batches(self, reader: ExampleReader) -> Iterator[list[tuple[str, Example]]]:
        """Yield the examples with their locations, in batches that are small enough to tokenise in a moment."""
        batch, characters = list[tuple[str, Example]](), 0
        with closing(read_records(self._path, self._findings)) as records:
            for location, value, share_read in records:
                self.stop.raise_if_cancelled()
                with self._at(location):
                    example = reader.read(value)
                if not example:
                    self._empty_records, self._first_empty = self._empty_records + 1, self._first_empty or location
                    continue
                batch.append((location, example))
                characters += len(str(example))
                if len(batch) == _BATCH_EXAMPLES or characters >= _BATCH_CHARACTERS:
                    yield batch
                    batch, characters = [], 0
                    done = f"{share_read:.0%}, {plural(len(self._packed), 'example')}"
                    self.status = Status(f"Tokenising {self._path.name}: {done}")
        yield batch

    def _count(self, tokenizer: Any, batch: list[tuple[str, Example]]) -> None:
        as_trl = self._trainer in TRL_TRAINERS
        try:
            self._packed.fromlist(list(count_tokens(tokenizer, [example for _, example in batch], as_trl=as_trl)))
        except BadRecord:  # Go through the batch one by one, to find which record it was.
            for location, example in batch:
                with self._at(location):
                    self._packed.extend(count_tokens(tokenizer, [example], as_trl=as_trl))

    @contextmanager
    def _at(self, location: str) -> Iterator[None]:
        """Turn a `BadRecord` into an error that names the file and the record."""
        try:
            yield
        except BadRecord as error:
            message = f"{location} of {self._path.name} {error.cause}."
            raise BadRequest(message, file=self._path, remedy=error.remedy) from error
        except RecursionError as error:
            message = f"{location} of {self._path.name} is nested too deeply."
            raise BadRequest(message, file=self._path, remedy="Correct or remove that record.") from error

    def _remarks(self, reader: ExampleReader) -> Iterator[Finding]:
        name = self._path.name
        if self._empty_records:
            message = f"Skipped {plural(self._empty_records, 'empty record')}, starting at {self._first_empty.lower()}."
            yield Finding("note", Code.DATA_SKIPPED, name, message, "Remove empty records before training.")
        if "instruction" in reader.layouts:
            how = "a user's turn and its answer" if reader.has_chat_template else "plain text, with no chat template"
            message = f"Alpaca records have no standard prompt. Each was counted as {how}."
            remedy = "If your prompt is longer, give the formatted examples in a text column."
            yield Finding("note", Code.NOT_MODELLED, name, message, remedy)
        if "conversations" in reader.layouts and self._trainer == "sft" and reader.renames_speakers:
            message = (
                "SFTTrainer keeps ShareGPT's roles, human and gpt, and this model's chat template drops or rejects "
                "them. The turns were counted as those of user and assistant."
            )
            yield Finding("warning", Code.NOT_MODELLED, name, message, "Rename the roles before training.")
