"""A checkpoint's tensors as a searchable list and as a tree.

A node of the tree is only a range of the list, so its children are not built until it is expanded.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from os.path import commonprefix

from weighbridge.engine.api.results.checkpoints import CheckReport, NonFinite, TensorInfo
from weighbridge.engine.util.integers import ceil_div

from .lazy_modules import np

MAX_CHILDREN = 128
_BUCKET_COUNT = 32


class TensorTable:
    """All of a checkpoint's tensors, in the order in which the engine lists them. A row is an index into `tensors`.

    `non_finite` has the rows that hold NaN or Inf. `scanned` is true once every tensor's values have been checked.
    """

    def __init__(self) -> None:
        self.tensors: list[TensorInfo] = []
        self.non_finite: dict[int, NonFinite] = {}
        self.scanned = False
        self._row_by_name_and_file: dict[tuple[str, str], int] = {}
        self._row_by_name: dict[str, int] = {}
        self._folded_names: list[str] = []
        self._sizes = array("d")  # Each tensor's parameters and then its bytes, packed so that numpy copies them fast.

    def extend(self, tensors: Iterable[TensorInfo]) -> None:
        for tensor in tensors:
            self._row_by_name_and_file[tensor.name, tensor.file] = len(self.tensors)
            self._row_by_name.setdefault(tensor.name, len(self.tensors))
            self.tensors.append(tensor)
            self._folded_names.append(tensor.name.casefold())
            self._sizes.extend((0, 0) if tensor.tied_to else (tensor.parameters, tensor.size_bytes))

    def add_scan(self, report: CheckReport) -> None:
        """Record which tensors the check found NaN or Inf in."""
        self.scanned = report.scan_complete and report.tensor_count == len(self.tensors)
        rows = ((self.row_of(bad), bad) for bad in report.non_finite)
        self.non_finite = {row: bad for row, bad in rows if row is not None}

    def row_of(self, bad: NonFinite) -> int | None:
        """Return the row of a tensor that holds NaN or Inf.

        A tensor that is split across shards is listed under its first shard, whichever shard holds the bad values.
        """
        return self._row_by_name_and_file.get((bad.tensor, bad.file), self.row_named(bad.tensor))

    def row_named(self, name: str) -> int | None:
        return self._row_by_name.get(name)

    def search(self, query: str, *, only_non_finite: bool = False) -> Sequence[int]:
        """Return the rows whose names contain every word of the query, ignoring case."""
        rows: Sequence[int] = sorted(self.non_finite) if only_non_finite else range(len(self.tensors))
        folded = self._folded_names
        for word in query.casefold().split():
            rows = [row for row in rows if word in folded[row]]
        return rows

    def sizes(self) -> "np.ndarray[tuple[int, ...], np.dtype[np.float64]]":
        """Return each row's parameter count and bytes, as two columns. Both are zero for a tied tensor."""
        return np.array(self._sizes).reshape(-1, 2)


@dataclass(frozen=True, slots=True)
class Node:
    """A group of tensors, at positions `start` to `stop`, whose names begin with `prefix`. A leaf has one tensor."""

    label: str
    prefix: str
    start: int
    stop: int

    @property
    def count(self) -> int:
        return self.stop - self.start


class TensorTree:
    """Some rows of a `TensorTable`, grouped at the dots in their names. A position is an index into `rows`."""

    def __init__(self, table: TensorTable, rows: Sequence[int]) -> None:
        self._table = table
        self.rows = rows
        self.root = Node("", "", 0, len(rows))
        self._non_finite_rows = sorted(row for row in table.non_finite if self.position(row) is not None)

    @cached_property
    def _totals(self) -> "np.ndarray[tuple[int, ...], np.dtype[np.float64]]":
        """The parameters and the bytes of all the tensors before each position."""
        rows = np.arange(len(self.rows)) if isinstance(self.rows, range) else np.array(self.rows, dtype=np.intp)
        return np.concatenate((np.zeros((1, 2)), self._table.sizes()[rows].cumsum(axis=0)))

    def position(self, row: int) -> int | None:
        """Return the position of a table row in this tree, or None if the search left that row out."""
        position = bisect_left(self.rows, row)
        return position if position < len(self.rows) and self.rows[position] == row else None

    def subtotals(self, node: Node) -> tuple[int, int]:
        """Return the parameter count and the bytes of a node's tensors. Tied tensors count once."""
        if not node.count:  # An empty window then has no need of NumPy.
            return 0, 0
        parameters, size_bytes = self._totals[node.stop] - self._totals[node.start]
        return int(parameters), int(size_bytes)

    def non_finite_count(self, node: Node) -> int:
        """Return how many of a node's tensors hold NaN or Inf."""
        first, last = self.rows[node.start], self.rows[node.stop - 1]
        return bisect_left(self._non_finite_rows, last + 1) - bisect_left(self._non_finite_rows, first)

    def children(self, node: Node) -> list[Node]:
        """Return a node's children. If there are over `MAX_CHILDREN`, group them into ranges such as `0 … 255`."""
        direct = list(islice(self._direct_children(node), MAX_CHILDREN + 1))
        return direct if len(direct) <= MAX_CHILDREN else list(self._buckets(node))

    def _name(self, position: int) -> str:
        return self._table.tensors[self.rows[position]].name

    def _segment(self, node: Node, position: int) -> str:
        """Return the piece of a tensor's name that follows the node's prefix, up to and including the next dot."""
        return "".join(self._name(position)[len(node.prefix) :].partition(".")[:2])

    def _child_stop(self, node: Node, position: int) -> int:
        """Return the position just past the last tensor of the child of `node` that contains `position`."""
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
        """Build the node for a range. A chain of single children, such as `base_model.model.layers`, is one node."""
        shared = commonprefix((self._name(start), self._name(stop - 1)))  # noqa: RUF071 - these are not paths
        if stop - start == 1:
            return Node(shared[len(node.prefix) :], shared, start, stop)
        prefix = shared[: shared.rindex(".") + 1]
        return Node(prefix[len(node.prefix) : -1], prefix, start, stop)

    def _buckets(self, node: Node) -> Iterator[Node]:
        start, step = node.start, ceil_div(node.count, _BUCKET_COUNT)
        while start < node.stop:
            stop = self._child_stop(node, min(start + step, node.stop) - 1)
            if start == node.start and stop == node.stop:  # The last child is huge, so keep it out of the bucket.
                stop = bisect_left(range(stop), stop, start, key=lambda at: self._child_stop(node, at))
            if stop == self._child_stop(node, start):
                yield self._child(node, start, stop)
            else:
                first, last = (self._segment(node, at).rstrip(".") for at in (start, stop - 1))
                yield Node(f"{first} … {last}", node.prefix, start, stop)
            start = stop
