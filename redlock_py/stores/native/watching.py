"""Questions about the holds of a name in the native format: see `lua/lib/watchers.lua`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from redlock_py.errors import LockError
from redlock_py.stores.base import NOBODY
from redlock_py.stores.native.store import NativeStore
from redlock_py.stores.questions import Question, Sight
from redlock_py.stores.scripts import script
from redlock_py.transport.policies import CLEAN_UP
from redlock_py.transport.request import Request
from redlock_py.transport.subscriber import Channel

UNWATCH = script("native/unwatch")
UNWATCH_POLICY = replace(
    CLEAN_UP, confirms=None, waits=False
)  # What it removes would soon lapse in any case.


class HoldsEnded(Question):
    """Have the holds ended that began by the ticket?"""

    SCRIPT = script("native/watch")
    _awaited = NOBODY  # The id of a hold that has yet to end.

    def subscriptions(self, key: bytes) -> Sequence[Channel]:
        return (Channel(key + b":watch", self.server.topology.sharded),)

    async def withdraw(self, id: bytes, timeout: float) -> LockError | None:
        request = Request(self.key, UNWATCH.pack((self.key,), (id,)), UNWATCH_POLICY)
        reply = await self.server.send(request, timeout)
        return reply if isinstance(reply, LockError) else None

    def _condition(self) -> tuple[bytes, bytes]:
        """The script's own arguments."""
        return b"ended", self._awaited

    def _pack(self, id: bytes, waits: bool, resume: bytes) -> bytes:
        channel = (b"s" if self.server.topology.sharded else b"p") if waits else b""
        arguments = (id, self._terms, b"%d" % self.ticket, channel, *self._condition(), resume)
        return cast(NativeStore, self._store).pack(self.SCRIPT, (self.key,), arguments)

    def _is_news(self, reply: Any) -> bool:
        return bool(reply[0] != b"watching" or reply[1] != self.ticket)

    def _read(self, reply: Any) -> Sight | LockError:
        if reply[0] == b"passed":
            _, first, last, token, terms = reply
            return Sight(True, range(first, last + 1), token=token, terms=terms)
        _, self.ticket, delay, self._awaited, *_ = reply
        return Sight(False, retry_in=delay / 1e6)


class HoldBegun(HoldsEnded):
    """Is there a hold whose token is greater than the ticket?"""

    def _condition(self) -> tuple[bytes, bytes]:
        return b"begun", NOBODY
