"""The part of `Lock` that both faces share: finding an owner's hold, and pairing `with` blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from redlock_py.core.hold import BaseHold, Held, hold_of, release_once
from redlock_py.core.multi import Multi
from redlock_py.core.owner import Owner, current_owner
from redlock_py.core.release import not_owner
from redlock_py.core.target import Single
from redlock_py.errors import LockLost, LockTimeout, NotOwner
from redlock_py.protocols.store import Busy
from redlock_py.runtime import Job

if TYPE_CHECKING:
    from redlock_py.core.client import BaseClient

H = TypeVar("H", bound=BaseHold)


class Block:
    """A running `with` block. It keeps its `Hold`, so the lease is renewed while it runs."""

    __slots__ = ("guard", "held", "hold", "opener")

    def __init__(self, held: Held, opener: Owner) -> None:
        self.held = held
        self.hold = hold_of(held)
        self.opener = opener  # Who runs it, which under `as_owner` is not the hold's owner.
        self.guard: Any = None  # For the asyncio face.
        held.owner.blocks += 1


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

    def _take_block(self) -> Block:
        """The block that is being left. Its exit may be run by another thread than its entry."""
        while blocks := self._blocks[::-1]:
            block = blocks[0]
            if len(blocks) > 1:
                leaver = current_owner(acting=False)
                own = [each for each in blocks if each.opener is leaver]
                if not own and any(each.held is not block.held for each in blocks):
                    raise self._doubt()
                block = own[0] if own else block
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
            f"lock {self.name!r} was not released: several owners are inside this handle, and its "
            "`with` block is being left by none of them. Make the handle inside the dependency or "
            "generator that uses it",
            name=self.name,
        )

    def _drop_finished_blocks(self) -> None:
        # Once every block has had its exit, stop keeping the holds, so that they can expire.
        if self._doubtful_exits >= len(self._blocks):
            while self._blocks:
                self._blocks.pop().held.owner.blocks -= 1
            self._doubtful_exits = 0

    def _leave(self, block: Block, leaving: BaseException | None) -> Job[None]:
        block.held.owner.blocks -= 1
        held = block.held
        if not held.depth:  # The block released it by hand, and may have taken it again.
            again = self._target.held_by(held.engine, held.owner)
            held = again if again and again.leases[0].since >= held.leases[0].since else held
        return self._release_for(held, leaving)

    async def _release_for(self, held: Held, leaving: BaseException | None) -> None:
        """An exception that is already leaving the block wins."""
        try:
            await release_once(held)
        except (LockLost, NotOwner) as error:
            if leaving is None:
                raise
            if str(error) not in (str(leaving), *getattr(leaving, "__notes__", ())):
                leaving.add_note(str(error))
