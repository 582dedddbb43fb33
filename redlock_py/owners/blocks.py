"""Pairs the exit of a `with` block with its entry, when several blocks share one handle.

The thread or task does not tell: a framework may run the two halves of a generator on any.
"""

import inspect
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from redlock_py.core.state import Owner
from redlock_py.errors import NotOwner, not_owner
from redlock_py.owners.identity import current_owner

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_RESUMABLE = _GENERATOR | inspect.CO_COROUTINE
_ENTRIES = frozenset(("__enter__", "__aenter__", "enter_context", "enter_async_context"))
_EXITS = frozenset(("__exit__", "__aexit__"))


class Block:
    """A running `with` block. It keeps its `Hold`, so the lease is renewed while it runs.

    A block that `once` skips has no hold, and never begins. It is there to take its own exit.
    """

    __slots__ = ("frame", "guard", "held", "hold", "opener")

    def __init__(self, hold: Any, opener: Owner, frame: FrameType | None = None) -> None:
        self.hold: Any = hold
        self.held: Any = hold and hold._held
        self.opener = opener  # Who runs it, which under `as_owner` is not the hold's owner.
        self.frame = frame  # The caller of `__enter__`.
        self.guard: Any = None  # For the asyncio face.

    def begin(self) -> None:
        held = self.held
        for claim in self.hold._claims:
            claim.blocks[id(self)] = (held, self.opener)
        if held.owner.permits and (permits := held.owner.permits.get(claim.resource)):
            with self.hold._session.runtime.mutex:
                permits.in_blocks[claim] = None

    def end(self) -> None:
        self.frame = None
        for claim in self.hold._claims if self.hold else ():
            claim.blocks.pop(id(self), None)

    def abandon(self) -> None:
        """End it without a release, and let its lease run out."""
        self.end()
        self.hold = None  # A traceback may still refer to this block.
        if self.guard is not None:
            self.guard.disarm(None)


def blocks_of(held: Any) -> int:
    """How many running blocks took this claim, or this bundle of claims."""
    return sum(each is held for each, _ in held.claims[0].blocks.copy().values())


class Blocks:
    """A handle that `with` blocks may share."""

    __slots__ = ("_blocks", "_unpaired_exits")
    _blocks: list[Block]  # Those that are inside it, oldest first.
    _unpaired_exits: int

    @property
    def name(self) -> str:
        raise NotImplementedError

    def _take_block(self, frame: FrameType | None) -> Block:
        """The block that `frame` is leaving. Another thread may have run its entry."""
        while blocks := self._blocks[::-1]:
            block = blocks[0] if len(blocks) == 1 else pair(blocks, frame)
            if block is None:
                self._unpaired_exits += 1
                self._drop_finished_blocks()
                raise NotOwner(
                    f"lock {self.name!r} was not released: several `with` blocks are inside this "
                    "handle, and nothing shows which of them is being left. Make the handle inside "
                    "the dependency or generator that uses it",
                    name=self.name,
                )
            try:
                self._blocks.remove(block)
            except ValueError:  # Another thread's exit took it.
                continue
            if self._unpaired_exits:
                self._drop_finished_blocks()
            return block
        raise not_owner(self.name)

    def _drop_finished_blocks(self) -> None:
        # Once every block has had its exit, stop keeping the holds, so that they can expire.
        if self._unpaired_exits >= len(self._blocks):
            while self._blocks:
                self._blocks.pop().abandon()
            self._unpaired_exits = 0


def pair(blocks: Sequence[Block], frame: FrameType | None) -> Block | None:
    """The block that `frame` is leaving, or `None` if that cannot be told. Newest come first."""
    leaver, newest = current_owner(acting=False), blocks[0]
    # Only a generator's or coroutine's `with` statement can change hands on the way: any other
    # frame that does is a pool's worker loop, which calls every job.
    resumable = frame is not None and frame.f_code.co_flags & _RESUMABLE
    # An ExitStack, or a context manager that wraps the handle, enters and exits in two methods.
    wraps = frame is not None and frame.f_code.co_name in _EXITS and newest.frame is not frame
    if wraps and newest.opener is leaver and _entered_by_same_manager(newest, frame):
        return newest  # So that a stack of many blocks does not look at them all for each.
    for block in blocks:
        if frame is not None and block.frame is frame and (resumable or block.opener is leaver):
            return block

    manager, generator = _self_of(frame), _generator_around(frame)
    managed = [each for each in blocks if manager is not None and _manager(each) is manager]
    blocks = managed or blocks
    inside = [each for each in blocks if generator and _generator_around(each.frame) is generator]
    blocks = inside or blocks

    running = set(_stack(frame))
    for block in blocks:
        ours = managed or inside or not _has_its_own_exit(block, running)
        if ours and block.opener is leaver:
            return block
    nested = (managed or inside) and all(each.opener is blocks[0].opener for each in blocks)
    return blocks[0] if nested or all(each.held is blocks[0].held for each in blocks) else None


def _entered_by_same_manager(block: Block, frame: FrameType | None) -> bool:
    manager, generator = _self_of(frame), _generator_around(frame)
    same_generator = generator is None or _generator_around(block.frame) is generator
    return manager is not None and _manager(block) is manager and same_generator


def _has_its_own_exit(block: Block, running: set[FrameType]) -> bool:
    """Whether it belongs to another generator, or to a `with` statement further up the stack."""
    generator = _generator_around(block.frame)
    if generator is not None and generator not in running:
        return True
    frame = block.frame
    return frame is not None and frame in running and _ENTRIES.isdisjoint(frame.f_code.co_names)


def _manager(block: Block) -> object:
    frame = block.frame
    return _self_of(frame) if frame is not None and frame.f_code.co_name in _ENTRIES else None


def _self_of(frame: FrameType | None) -> object:
    if frame is None or frame.f_code.co_varnames[:1] != ("self",):
        return None
    return frame.f_locals.get("self")


def _generator_around(frame: FrameType | None) -> FrameType | None:
    return next((each for each in _stack(frame) if each.f_code.co_flags & _GENERATOR), None)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
