"""The part of `Lock` that both faces share: finding an owner's hold, and leaving `with` blocks."""

from collections.abc import Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from redlock_py.api.hold import BaseHold, release_once
from redlock_py.api.multi import Multi
from redlock_py.api.reporting import Held
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Options, Target
from redlock_py.errors import LockLost, LockTimeout, NotOwner, not_owner
from redlock_py.owners.blocks import Block, Blocks, blocks_of
from redlock_py.owners.identity import current_owner
from redlock_py.runtime import Coro, forks
from redlock_py.stores.results import Busy

H = TypeVar("H", bound=BaseHold)


class Sessions(Protocol):
    """What a handle needs of its client."""

    _defaults: Options

    def _session(self, name: str | None = None) -> Session:
        """The one for the calling process and event loop, made if need be."""

    def _sessions(self) -> Iterable[Session]: ...

    def _check_open(self, name: str | None = None) -> None: ...


def timeout_error(name: str, wait: float, busy: Busy) -> LockTimeout:
    return LockTimeout(f"lock {name!r} not acquired in {wait:g} s: {busy.obstacle}", name=name)


class BaseLock(Blocks, Generic[H]):
    """A handle: a target, and the `with` blocks that are inside it."""

    __slots__ = ("__weakref__", "_client", "_target")
    _hold_class: type[H]

    def __init__(self, client: Sessions, target: Target | Multi) -> None:
        self._client = client
        self._target = target
        self._blocks = []
        self._unpaired_exits = 0

    @property
    def name(self) -> str:
        return self._target.name

    @property
    def hold(self) -> H | None:
        """This owner's `Hold`, lost or not, or `None`."""
        return self._hold_of(current_owner())

    def __repr__(self) -> str:
        return f"<Lock {self.name!r}>"

    @property
    def _parts(self) -> Sequence[Target]:
        return self._target.parts if isinstance(self._target, Multi) else (self._target,)

    async def _locked(self) -> bool:
        session = self._client._session(self.name)
        for part in self._parts:
            store, key = session.resource(part)
            if await session.query(store.locked(key, part.kind), part.name):
                return True
        return False

    def _held_in(self, session: Session, owner: Owner) -> Held | None:
        if isinstance(self._target, Multi):
            return owner.bundles.get(self._target.key_in(session))
        with session.runtime.mutex:
            return owner.newest(session.resource(self._target), self._target)

    def _hold_of(self, owner: Owner) -> H | None:
        for session in self._client._sessions():
            if held := self._held_in(session, owner):
                return self._hold_class._of(session, held)
        return None

    def _owned(self, owner: Owner) -> bool:
        return (hold := self._hold_of(owner)) is not None and not hold.lost

    def _not_held(self) -> NotOwner:
        self._client._check_open(self.name)
        return not_owner(self.name)

    def _timeout_error(self, busy: Busy) -> LockTimeout:
        return timeout_error(self.name, self._target.options.timeout, busy)

    def _leave(self, block: Block, leaving: BaseException | None) -> Coro[None]:
        block.end()
        session: Session = block.hold._session
        held: Held = block.held
        if not held.depth or block.hold._claims[0].blocks:
            left = self._left_to(session, held)
            if left is None and held.claims[0].detached:
                return session.releases.release(())
            return self._release_for(session, left, leaving)
        return self._release_for(session, held, leaving)

    def _left_to(self, session: Session, held: Held) -> Held | None:
        """What a block's exit may release, given that the block may have released by hand."""
        forks.notice()
        again = None if held.depth else self._held_in(session, held.owner)
        if again and again.claims[0].lease.since >= held.claims[0].lease.since:
            held = again  # It took the lock again.
        with session.runtime.mutex:
            return held if held.depth > blocks_of(held) else None

    async def _release_for(
        self, session: Session, held: Held | None, leaving: BaseException | None
    ) -> None:
        """An exception that is already leaving the block wins."""
        try:
            if held is None:
                raise not_owner(self.name)
            await release_once(session, held)
        except (LockLost, NotOwner) as error:
            if leaving is None:
                raise
            if str(error) not in (str(leaving), *getattr(leaving, "__notes__", ())):
                leaving.add_note(str(error))
