"""The part of `Latch` that both faces share. A count-down is a `call`, and a wait a `watch`."""

import math
from functools import partial
from typing import Any, cast
from uuid import UUID

from redlock_py.api import arguments
from redlock_py.api.handle import Sessions
from redlock_py.core.calls import Wait
from redlock_py.core.session import Session
from redlock_py.core.where import asked_at, caller, who_asks
from redlock_py.errors import CountDiffers, LockError, LockLost
from redlock_py.owners.identity import current_owner
from redlock_py.recipes.watching import look, passes
from redlock_py.stores.base import KINDS, LATCH
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.native.watching import HoldsEnded
from redlock_py.stores.questions import ScriptCall, Sight
from redlock_py.stores.scripts import script
from redlock_py.transport.policies import WRITE

LARGEST_COUNT = 20_000  # Each id is a field, which every sweep of the latch has to read.
DEFAULT_LATCH_TTL = 7 * 86_400  # The counts must last until the slowest worker has come.
FORGOTTEN = (
    "the server no longer has the latch, or all of its count-downs "
    "(forced release, deleted key, restart or failover)"
)

CountId = str | int | UUID


class BaseLatch:
    """A handle. It has no state of its own."""

    def __init__(self, client: Sessions, name: str, count: int, ttl: object) -> None:
        self._encoded = arguments.text(name)
        self._total = arguments.count(count, "count", least=0, most=LARGEST_COUNT)
        self._ttl = b"%d" % (arguments.lease(ttl, "ttl") * 1e6)
        self._client = client
        self._made_at = caller()  # For a call that is a task of its own, and so has no caller.
        self.name = name

    def __repr__(self) -> str:
        return f"<Latch {self.name!r}>"

    async def _count_down(self, id: object) -> bool:
        if id is not None and (isinstance(id, bool) or not isinstance(id, CountId)):
            raise TypeError(f"id must be a str, an int or a UUID, not {type(id).__name__}")
        counts_as = b"" if id is None else arguments.text(str(id), "id")
        session = self._client._session(self.name)
        count_down = CountDown(*self._on(session), session.new_id(), self._ttl, counts_as)
        wait = Wait(self.name, session.runtime.clock(), 0, self._client._defaults.patience)
        try:
            return await session.query(session.call(count_down.send, wait), self.name)
        except BaseException as error:
            if count_down.in_doubt:  # A copy that is still on its way must not count.
                until = Wait(self.name, math.inf, self._client._defaults.ttl)
                await session.calls.undo(count_down.withdraw, error, until)
            raise

    async def _wait(self, timeout: object) -> bool:
        seconds, session = arguments.wait_time(timeout), self._client._session(self.name)
        wait = Wait(self.name, session.runtime.clock() + seconds, self._client._defaults.ttl)
        return await passes(session, LatchOpen(*self._on(session), self._ttl), wait, "latch")

    async def _count(self) -> int:
        session = self._client._session(self.name)
        question = LatchOpen(*self._on(session), self._ttl)
        is_open = (await look(session, question, self.name, "latch")).passed
        return 0 if is_open else self._total - question.counted

    def _on(self, session: Session) -> tuple[NativeStore, bytes, bytes]:
        """Its store, its key, and the caller's terms."""
        store = cast(NativeStore, session.store)
        asked_at.set(caller() or self._made_at)
        terms = b"%b 1 %d %b" % (LATCH, self._total, who_asks(current_owner().who))
        return store, store.key(self._encoded) + KINDS[LATCH].suffix, terms


class LatchOpen(HoldsEnded):
    """Is it open? The ticket tells this latch from a later one of the same name."""

    SCRIPT = script("native/latch_wait")

    def __init__(self, store: NativeStore, key: bytes, terms: bytes, ttl: bytes) -> None:
        super().__init__(store, key, terms)
        self.counted = 0  # How many it has seen count down.
        self._ttl = ttl

    def _condition(self) -> tuple[bytes, bytes]:
        return self._ttl, b"%d" % self.counted

    def _is_news(self, reply: Any) -> bool:
        return super()._is_news(reply) or reply[4] != self.counted

    def _read(self, reply: Any) -> Sight | LockError:
        if reply[0] == b"watching":
            self.counted = reply[4]
        elif reply[0] == b"forgotten":
            return LockLost(FORGOTTEN, reason=FORGOTTEN)
        return _count_differs(reply[1]) if reply[0] == b"differs" else super()._read(reply)


class CountDown(ScriptCall):
    """One count-down. It leaves a receipt, so it may be sent any number of times."""

    SCRIPT = script("native/count_down")

    def __init__(
        self, store: NativeStore, key: bytes, terms: bytes, id: bytes, ttl: bytes, counts_as: bytes
    ) -> None:
        super().__init__(store, key)
        self.withdraw = partial(store.turn_away, key, id)
        self._store = store
        self._receipt = store.sender.take_receipt()
        receipt = b"=%b.%d" % (store.sender.id, self._receipt)
        self._arguments = (id, terms, ttl, counts_as, receipt)

    async def send(self, timeout: float) -> bool | LockError:
        """Says whether it opened the latch."""
        reply = await self.run(self._pack, WRITE, timeout)
        if isinstance(reply, LockError):
            return reply
        if not self.in_doubt:  # Else a late copy still needs its receipt.
            self._store.sender.free_receipt(self._receipt)
        return _count_differs(reply[1]) if reply[0] == b"differs" else bool(reply[1])

    def _pack(self, resume: bytes) -> bytes:
        return self._store.pack(self.SCRIPT, (self.key,), (*self._arguments, resume))


def _count_differs(count: object) -> LockError:
    return CountDiffers(f"this latch is in use with a count of {count}: give all callers the same")
