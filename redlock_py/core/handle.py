"""The part of `Lock` that both faces share: finding an owner's hold, and pairing `with` blocks."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from redlock_py.core.hold import BaseHold, Held, hold_of, release_once
from redlock_py.core.multi import Multi
from redlock_py.core.owner import Owner, current_owner
from redlock_py.core.pairing import Block, pair
from redlock_py.core.release import not_owner
from redlock_py.core.target import Single
from redlock_py.errors import LockLost, LockTimeout, NotOwner
from redlock_py.protocols.store import Busy
from redlock_py.runtime import Job, forks

if TYPE_CHECKING:
    from redlock_py.core.client import BaseClient

H = TypeVar("H", bound=BaseHold)


class BaseLock(Generic[H]):
    __slots__ = ("_blocks", "_client", "_doubtful_exits", "_target")

    def __init__(self, client: BaseClient[Any], target: Single | Multi) -> None:
        self._client = client
        self._target = target
        self._blocks: list[Block] = []
        self._doubtful_exits = 0

    @property
    def name(self) -> str:
        return self._target.name

    @property
    def hold(self) -> H | None:
        """This owner's `Hold`, lost or not, or `None`."""
        held = self._held_by(current_owner())
        return None if held is None else hold_of(held)

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    def _held_by(self, owner: Owner) -> Held | None:
        for engine in self._client._engines():
            if held := self._target.held_by(engine, owner):
                return held
        return None

    def _owned(self, owner: Owner) -> bool:
        held = self._held_by(owner)
        return held is not None and not hold_of(held).lost

    def _to_release(self, owner: Owner) -> Held:
        if (held := self._held_by(owner)) is None:
            self._client._check_open(self.name)
            raise not_owner(self.name)
        return held

    def _timeout_error(self, busy: Busy) -> LockTimeout:
        wait = self._target.options.timeout
        message = f"lock {self.name!r} not acquired in {wait:g} s: {busy.obstacle}"
        return LockTimeout(message, name=self.name)

    def _take_block(self, frame: FrameType | None) -> Block:
        """The block that `frame` is leaving. Another thread may have run its entry."""
        while blocks := self._blocks[::-1]:
            block = blocks[0] if len(blocks) == 1 else pair(blocks, frame)
            if block is None:
                raise self._doubt()
            try:
                self._blocks.remove(block)
            except ValueError:  # Another thread's exit took it.
                continue
            if self._doubtful_exits:
                self._drop_finished_blocks()
            return block
        raise not_owner(self.name)

    def _doubt(self) -> NotOwner:
        self._doubtful_exits += 1
        self._drop_finished_blocks()
        return NotOwner(
            f"lock {self.name!r} was not released: several `with` blocks are inside this handle, "
            "and nothing shows which of them is being left. Make the handle inside the dependency "
            "or generator that uses it",
            name=self.name,
        )

    def _drop_finished_blocks(self) -> None:
        # Once every block has had its exit, stop keeping the holds, so that they can expire.
        if self._doubtful_exits >= len(self._blocks):
            while self._blocks:
                self._blocks.pop().abandon()
            self._doubtful_exits = 0

    def _leave(self, block: Block, leaving: BaseException | None) -> Job[None]:
        block.end()
        held = block.held
        if not held.depth or held.owner.blocks:
            return self._release_for(self._left_to(held), leaving)
        return self._release_for(held, leaving)

    def _left_to(self, held: Held) -> Held | None:
        """What a block's exit may release, given that the block may have released by hand."""
        if not held.depth:  # It may have taken the lock again.
            again = self._target.held_by(held.engine, held.owner)
            held = again if again and again.leases[0].since >= held.leases[0].since else held
        forks.notice()
        with held.engine.mutex:
            return held if held.owner.outside_blocks(held) > 0 else None

    async def _release_for(self, held: Held | None, leaving: BaseException | None) -> None:
        """An exception that is already leaving the block wins."""
        try:
            if held is None:
                raise not_owner(self.name)
            await release_once(held)
        except (LockLost, NotOwner) as error:
            if leaving is None:
                raise
            if str(error) not in (str(leaving), *getattr(leaving, "__notes__", ())):
                leaving.add_note(str(error))
