"""The lengths of a dataset's examples, in tokens."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DatasetLengths:
    """A dataset's lengths before any cut, what a length limit cuts off, and the batch that needs the most memory.

    The length of a preference pair is that of its prompt with the longer answer.
    """

    file: str
    examples: int
    total_tokens: int
    percentiles: dict[str, int]
    """The lengths under the names min, p50, p90, p99 and max."""
    histogram: tuple[tuple[int, int], ...]
    """For each of some equal ranges of lengths from zero up, its upper end and its number of examples."""
    limit_tokens: int | None
    cut_examples: int
    cut_tokens: int
    worst_batch_lengths: tuple[int, ...]
    """The lengths of that batch's sequences after the cut, the longest first."""
    worst_batch_tokens: int
    """The length that the trainer pads that batch to, which is the one that is planned for."""
    worst_batch_padded: bool = False
    """Whether that batch has any padding, and so an attention mask."""
    dropped_examples: int = 0
    """The examples that TRL leaves out, because their prompt alone fills the limit."""
