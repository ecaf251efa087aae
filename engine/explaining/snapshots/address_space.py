"""Works out the size of each block, which a trace does not record, from the room at the block's address."""

from bisect import bisect_left, bisect_right, insort

from weighbridge.engine.memory.allocator import BLOCK_MULTIPLE_BYTES, is_split
from weighbridge.engine.util.integers import rounded_up

from .layouts import Settings, State

_MAX_DIVIDED_MIB = 1 << 15


class AddressSpace:
    """The segments and the blocks in use on one device.

    The trace says where each block went, so the allocator's choice among streams and pools needs no modelling. Only
    its rule for splitting does. `is_consistent` turns false once an address contradicts that rule.
    """

    def __init__(self, start: State, settings: Settings, *, is_expandable: bool) -> None:
        self._settings, self._is_expandable = settings, is_expandable
        self._segment_bytes = dict(start.segments)
        self._segments = sorted(start.segments)
        self._blocks = sorted(start.blocks)
        self._block_bytes: dict[int, int] = {}
        self.is_consistent = True

    def add_segment(self, address: int, size_bytes: int) -> int:
        """Add a segment, and return the change in reserved memory. Any that it overlaps must have been freed."""
        first = max(bisect_right(self._segments, address) - 1, 0)
        nearby = self._segments[first : bisect_left(self._segments, address + size_bytes)]
        freed_bytes = sum(self.remove_segment(each) for each in nearby if each + self._segment_bytes[each] > address)
        insort(self._segments, address)
        self._segment_bytes[address] = size_bytes
        return size_bytes - freed_bytes

    def remove_segment(self, address: int) -> int:
        """Remove the segment at this address, if there is one, and return its size."""
        if address in self._segment_bytes:
            del self._segments[bisect_left(self._segments, address)]
        return self._segment_bytes.pop(address, 0)

    def place(self, address: int, requested_bytes: int) -> int:
        """Mark a block as in use, and return its size."""
        size_bytes = self.rounded(requested_bytes)
        if self._is_expandable:  # Expandable segments split off any rest.
            return size_bytes
        blocks = self._blocks
        position = bisect_left(blocks, address)
        if position == len(blocks) or blocks[position] != address:
            blocks.insert(position, address)
        end = self._segment_end(address)
        free_bytes = (min(end, blocks[position + 1]) if position + 1 < len(blocks) else end) - address
        before = blocks[position - 1] if position else 0
        if free_bytes < size_bytes or before + self._block_bytes.get(before, 0) > address:
            self.is_consistent = False
        elif not is_split(free_bytes, size_bytes) or size_bytes >= (self._settings.max_split_bytes or 1 << 63):
            size_bytes = free_bytes
        self._block_bytes[address] = size_bytes
        return size_bytes

    def release(self, address: int) -> None:
        self._block_bytes.pop(address, None)
        position = bisect_left(self._blocks, address)
        if position < len(self._blocks) and self._blocks[position] == address:
            del self._blocks[position]

    def rounded(self, requested_bytes: int) -> int:
        """Round a request up as the allocator does: to 512 bytes, or to a division of its power of two."""
        if self._settings.divisions and requested_bytes > 0:
            power = 1 << requested_bytes.bit_length() - 1
            divisions = self._settings.divisions.get(str(min(max(power >> 20, 1), _MAX_DIVIDED_MIB)))
            if divisions and requested_bytes > BLOCK_MULTIPLE_BYTES * divisions:
                return rounded_up(requested_bytes, power // divisions)
        return rounded_up(max(requested_bytes, 1), BLOCK_MULTIPLE_BYTES)

    def _segment_end(self, address: int) -> int:
        """Return the end of the last segment that starts at or below this address, or 0."""
        if not (position := bisect_right(self._segments, address)):
            return 0
        start = self._segments[position - 1]
        return start + self._segment_bytes[start]
