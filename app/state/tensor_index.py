"""A list of tensors seen as a tree. A group is a range of the list, so nothing is built until it is looked at."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os.path import commonprefix

import numpy as np

from weighbridge.engine.api.results.checkpoints import CheckReport, NonFinite, TensorInfo
from weighbridge.engine.util.integers import ceil_div

MOST_CHILDREN = 128
_BUCKETS = 32


class TensorTable:
    """All of a checkpoint's tensors, in the order of `TensorsListed`."""

    def __init__(self) -> None:
        self.tensors: list[TensorInfo] = []
        self.bad: dict[int, NonFinite] = {}
        self.scanned = False
        self._rows: dict[tuple[str, str], int] = {}
        self._named: dict[str, int] = {}
        self._folded: list[str] = []
        self._figures = array("d")  # Parameters and bytes in turn, in a form that numpy takes at once.

    def extend(self, tensors: Iterable[TensorInfo]) -> None:
        for tensor in tensors:
            self._rows[tensor.name, tensor.file] = len(self.tensors)
            self._named.setdefault(tensor.name, len(self.tensors))
            self.tensors.append(tensor)
            self._folded.append(tensor.name.casefold())
            self._figures.extend((0, 0) if tensor.tied_to else (tensor.parameters, tensor.size_bytes))

    def mark(self, report: CheckReport) -> None:
        self.scanned = report.scan_complete and report.tensor_count == len(self.tensors)
        rows = ((self.row_of(bad), bad) for bad in report.non_finite)
        self.bad = {row: bad for row, bad in rows if row is not None}

    def row_of(self, bad: NonFinite) -> int | None:
        """A tensor that is cut across parts is listed under the first, wherever its bad values are."""
        return self._rows.get((bad.tensor, bad.file), self.row_named(bad.tensor))

    def row_named(self, name: str) -> int | None:
        return self._named.get(name)

    def search(self, query: str, *, only_bad: bool = False) -> Sequence[int]:
        """The rows whose names hold every word of the query."""
        rows: Sequence[int] = sorted(self.bad) if only_bad else range(len(self.tensors))
        folded = self._folded
        for word in query.casefold().split():
            rows = [row for row in rows if word in folded[row]]
        return rows

    def figures(self) -> "np.ndarray[tuple[int, ...], np.dtype[np.float64]]":
        return np.array(self._figures).reshape(-1, 2)


@dataclass(frozen=True, slots=True)
class Node:
    """The tensors from `start` to `stop`, whose names all begin with `prefix`. One tensor alone is a leaf."""

    label: str
    prefix: str
    start: int
    stop: int

    @property
    def count(self) -> int:
        return self.stop - self.start


class TensorTree:
    """The given rows of a table, grouped at the dots in their names."""

    def __init__(self, table: TensorTable, rows: Sequence[int]) -> None:
        self._table = table
        self.rows = rows
        self.root = Node("", "", 0, len(rows))
        chosen = table.figures()[np.arange(len(rows)) if isinstance(rows, range) else np.array(rows, dtype=np.intp)]
        self._totals = np.concatenate((np.zeros((1, 2)), chosen.cumsum(axis=0)))
        self._bad_rows = sorted(row for row in table.bad if self.position(row) is not None)

    def position(self, row: int) -> int | None:
        position = bisect_left(self.rows, row)
        return position if position < len(self.rows) and self.rows[position] == row else None

    def subtotals(self, node: Node) -> tuple[int, int]:
        """Parameters and bytes. Tied tensors count once."""
        parameters, size_bytes = self._totals[node.stop] - self._totals[node.start]
        return int(parameters), int(size_bytes)

    def bad_count(self, node: Node) -> int:
        first, last = self.rows[node.start], self.rows[node.stop - 1]
        return bisect_left(self._bad_rows, last + 1) - bisect_left(self._bad_rows, first)

    def children(self, node: Node) -> list[Node]:
        """At most `MOST_CHILDREN`: more than that are put into buckets, such as `0 … 255`."""
        direct = list(islice(self._direct_children(node), MOST_CHILDREN + 1))
        return direct if len(direct) <= MOST_CHILDREN else list(self._buckets(node))

    def _name(self, position: int) -> str:
        return self._table.tensors[self.rows[position]].name

    def _segment(self, node: Node, position: int) -> str:
        """The next piece of the name, with its dot if it has one."""
        return "".join(self._name(position)[len(node.prefix) :].partition(".")[:2])

    def _child_stop(self, node: Node, position: int) -> int:
        """Where the child that holds `position` ends."""
        if not (segment := self._segment(node, position)).endswith("."):
            return position + 1
        prefix = node.prefix + segment
        return bisect_left(range(node.stop), True, position, key=lambda at: not self._name(at).startswith(prefix))

    def _direct_children(self, node: Node) -> Iterator[Node]:
        start = node.start
        while start < node.stop:
            stop = self._child_stop(node, start)
            yield self._child(node, start, stop)
            start = stop

    def _child(self, node: Node, start: int, stop: int) -> Node:
        """A chain of only children, such as `base_model.model.model.layers`, becomes one row."""
        shared = commonprefix((self._name(start), self._name(stop - 1)))  # noqa: RUF071 - these are not paths
        if stop - start == 1:
            return Node(shared[len(node.prefix) :], shared, start, stop)
        prefix = shared[: shared.rindex(".") + 1]
        return Node(prefix[len(node.prefix) : -1], prefix, start, stop)

    def _buckets(self, node: Node) -> Iterator[Node]:
        start, step = node.start, ceil_div(node.count, _BUCKETS)
        while start < node.stop:
            stop = self._child_stop(node, min(start + step, node.stop) - 1)
            if start == node.start and stop == node.stop:  # One huge child at the end: the rest go before it.
                stop = bisect_left(range(stop), stop, start, key=lambda at: self._child_stop(node, at))
            if stop == self._child_stop(node, start):
                yield self._child(node, start, stop)
            else:
                first, last = (self._segment(node, at).rstrip(".") for at in (start, stop - 1))
                yield Node(f"{first} … {last}", node.prefix, start, stop)
            start = stop
