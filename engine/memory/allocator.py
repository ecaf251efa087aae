"""A model of PyTorch's CUDA caching allocator, which says how much memory a sequence of requests reserves.

It follows the rules of c10/cuda/CUDACachingAllocator.cpp with its default settings, or with `expandable_segments`.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence

from weighbridge.engine.util.integers import rounded_up

_MIB = 1 << 20
BLOCK_MULTIPLE_BYTES = 512
MAX_SMALL_BYTES = _MIB
SMALL_SEGMENT_BYTES = 2 * _MIB
_SHARED_SEGMENT_BYTES = 20 * _MIB
_MIN_OWN_SEGMENT_BYTES = 10 * _MIB
_ADDRESS_SPACE_BYTES = 1 << 47


class DeviceFull(Exception):
    """A request failed although the cache had been emptied. This is torch's out-of-memory error."""


def is_split(free_bytes: int, size_bytes: int, *, expandable: bool = False) -> bool:
    """Return whether a free block is split for a rounded request. If not, the request takes all of it."""
    return free_bytes - size_bytes > (0 if size_bytes <= MAX_SMALL_BYTES or expandable else MAX_SMALL_BYTES)


class Block:
    """A range of addresses in a segment, linked to its neighbours. Only expandable segments have unmapped ranges."""

    __slots__ = ("address", "after", "before", "is_free", "is_mapped", "pool", "size_bytes")

    def __init__(self, pool: "_Pool", address: int, size_bytes: int, *, is_mapped: bool = True) -> None:
        self.pool, self.address, self.size_bytes = pool, address, size_bytes
        self.is_free, self.is_mapped = True, is_mapped
        self.before: Block | None = None
        self.after: Block | None = None

    def split(self, size_bytes: int) -> "Block":
        """Shorten this block to `size_bytes`, and return the rest as a new free block."""
        rest = Block(self.pool, self.address + size_bytes, self.size_bytes - size_bytes, is_mapped=self.is_mapped)
        rest.before, rest.after = self, self.after
        if self.after:
            self.after.before = rest
        self.size_bytes, self.after = size_bytes, rest
        return rest

    def absorb(self, following: "Block") -> None:
        self.size_bytes += following.size_bytes
        self.after = following.after
        if self.after:
            self.after.before = self


class _Pool:
    """The free blocks of one stream, for either small or large requests, in the order in which they are searched."""

    def __init__(self, *, is_small: bool) -> None:
        self.is_small = is_small
        self.page_bytes = SMALL_SEGMENT_BYTES if is_small else _SHARED_SEGMENT_BYTES
        self.cached: list[tuple[int, int, Block]] = []
        self.unmapped: list[tuple[int, int, Block]] = []

    def put(self, block: Block) -> Block:
        """Add a free block to the pool, merge it with its free neighbours, and return the merged block.

        A mapped block merges only with mapped neighbours, and an unmapped block only with unmapped ones.
        """
        if (after := block.after) and after.is_free and after.is_mapped == block.is_mapped:
            block.absorb(self.take(after))
        if (before := block.before) and before.is_free and before.is_mapped == block.is_mapped:
            self.take(before).absorb(block)
            block = before
        insort(self.cached if block.is_mapped else self.unmapped, (block.size_bytes, block.address, block))
        return block

    def take(self, block: Block) -> Block:
        blocks = self.cached if block.is_mapped else self.unmapped
        del blocks[bisect_left(blocks, (block.size_bytes, block.address))]
        return block


class CachingAllocator:
    """Serves requests from a device that has `capacity_bytes`, or any amount if that is None.

    Of two free blocks of one size the lower address is used, so addresses matter. New segments get descending ones,
    as they mostly do from the driver, unless `segment_addresses` gives those of a recording.
    """

    def __init__(
        self,
        capacity_bytes: int | None = None,
        *,
        expandable: bool = False,
        segment_addresses: Iterator[int] | None = None,
    ) -> None:
        self._capacity_bytes, self._expandable, self._addresses = capacity_bytes, expandable, segment_addresses
        self._lowest_address = 1 << 62
        self._pools: dict[tuple[int, bool], _Pool] = {}
        self.allocated_bytes = self.peak_allocated_bytes = 0
        self.reserved_bytes = self.peak_reserved_bytes = 0
        self.has_been_full = False

    def allocate(self, size_bytes: int, stream: int = 0) -> Block:
        size_bytes = rounded_up(size_bytes or 1, BLOCK_MULTIPLE_BYTES)
        pool = self._pool(stream, is_small=size_bytes <= MAX_SMALL_BYTES)
        if not (block := self._best_fit(pool, size_bytes) or self._from_device(pool, size_bytes)):
            self.has_been_full = True
            self.empty_cache()
            if not (block := self._from_device(pool, size_bytes)):
                raise DeviceFull
        return self._hand_out(block, size_bytes)

    def free(self, block: Block) -> None:
        self.allocated_bytes -= block.size_bytes
        block.is_free = True
        block.pool.put(block)

    def empty_cache(self) -> None:
        """Give back to the device every segment, or every page of an expandable one, that is wholly free."""
        for pool in self._pools.values():
            for _, _, block in list(pool.cached):
                if self._expandable:
                    self._unmap(block)
                elif not (block.before or block.after):
                    self.reserved_bytes -= pool.take(block).size_bytes

    def restore_segment(
        self, address: int, size_bytes: int, stream: int, in_use: Sequence[tuple[int, int]]
    ) -> list[Block]:
        """Add a segment as a recording found it. `in_use` has each block's address and requested size, in order."""
        pool = self._pool(stream, is_small=size_bytes == SMALL_SEGMENT_BYTES)
        self._reserve(size_bytes)
        rest, blocks = Block(pool, address, size_bytes), []
        for start, requested_bytes in reversed(in_use):
            block = rest.split(start - address) if start > address else rest
            blocks.append(self._hand_out(block, rounded_up(requested_bytes or 1, BLOCK_MULTIPLE_BYTES)))
        if rest.is_free:
            pool.put(rest)
        return blocks[::-1]

    def _pool(self, stream: int, *, is_small: bool) -> _Pool:
        return self._pools.get((stream, is_small)) or self._pools.setdefault(
            (stream, is_small), _Pool(is_small=is_small)
        )

    def _best_fit(self, pool: _Pool, size_bytes: int) -> Block | None:
        cached = pool.cached
        if (index := bisect_left(cached, (size_bytes,))) == len(cached):
            return None
        if self._expandable:  # A block that could still grow is kept for a larger request.
            while index + 1 < len(cached) and _growable_bytes(cached[index + 1][2]) < _growable_bytes(cached[index][2]):
                index += 1
        return cached.pop(index)[2]

    def _hand_out(self, block: Block, size_bytes: int) -> Block:
        """Mark a block as used, and return its tail to the pool unless that is too short to be worth keeping."""
        block.is_free = False
        if is_split(block.size_bytes, size_bytes, expandable=self._expandable):
            block.pool.put(block.split(size_bytes))
        self.allocated_bytes += block.size_bytes
        if self.allocated_bytes > self.peak_allocated_bytes:
            self.peak_allocated_bytes = self.allocated_bytes
        return block

    def _from_device(self, pool: _Pool, size_bytes: int) -> Block | None:
        if self._expandable:
            return self._expand(pool, size_bytes)
        shares_a_segment = size_bytes < _MIN_OWN_SEGMENT_BYTES
        segment_bytes = pool.page_bytes if shares_a_segment else rounded_up(size_bytes, 2 * _MIB)
        return Block(pool, self._new_address(segment_bytes), segment_bytes) if self._reserve(segment_bytes) else None

    def _new_address(self, size_bytes: int) -> int:
        self._lowest_address -= size_bytes
        return next(self._addresses, self._lowest_address) if self._addresses else self._lowest_address

    def _reserve(self, size_bytes: int) -> bool:
        if self._capacity_bytes is not None and self.reserved_bytes + size_bytes > self._capacity_bytes:
            return False
        self.reserved_bytes += size_bytes
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes)
        return True

    def _expand(self, pool: _Pool, size_bytes: int) -> Block | None:
        """Map pages at the lowest address where free and unmapped ranges together have room for the request."""
        if not pool.unmapped:
            address = rounded_up(self._new_address(2 * _ADDRESS_SPACE_BYTES), pool.page_bytes)
            pool.put(Block(pool, address, _ADDRESS_SPACE_BYTES, is_mapped=False))
        gaps = sorted((gap for _, _, gap in pool.unmapped), key=lambda gap: gap.address)
        starts = (gap.before if gap.before and gap.before.is_free else gap for gap in gaps)
        block = next(start for start in starts if _free_run_bytes(start) >= size_bytes)
        while not block.is_mapped or block.size_bytes < size_bytes:
            gap, missing_bytes = (
                (block.after, size_bytes - block.size_bytes) if block.is_mapped else (block, size_bytes)
            )
            assert gap
            mapped_bytes = min(rounded_up(missing_bytes, pool.page_bytes), gap.size_bytes)
            if not self._reserve(mapped_bytes):
                return None
            block = self._remap(pool.take(gap), 0, mapped_bytes)
        return pool.take(block)

    def _unmap(self, block: Block) -> None:
        page_bytes = block.pool.page_bytes
        offset = -block.address % page_bytes
        if (size_bytes := (block.size_bytes - offset) // page_bytes * page_bytes) > 0:
            self.reserved_bytes -= size_bytes
            self._remap(block.pool.take(block), offset, size_bytes)

    @staticmethod
    def _remap(block: Block, offset: int, size_bytes: int) -> Block:
        """Switch a range of a free block between mapped and unmapped, and put all its pieces in the pool."""
        changed = block.split(offset) if offset else block
        others = [block] if offset else []
        others += [changed.split(size_bytes)] if size_bytes < changed.size_bytes else []
        changed.is_mapped = not changed.is_mapped
        for other in others:
            block.pool.put(other)
        return block.pool.put(changed)


def _growable_bytes(block: Block) -> int:
    return block.size_bytes + (block.after.size_bytes if block.after and not block.after.is_mapped else 0)


def _free_run_bytes(block: Block | None) -> int:
    """Add up the free blocks, mapped or not, that follow each other from this one on."""
    size_bytes = 0
    while block and block.is_free:
        size_bytes, block = size_bytes + block.size_bytes, block.after
    return size_bytes
