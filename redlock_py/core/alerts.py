"""Lets a long hold hear of a forced release or a restart at once, and not at its next renewal.

While the client has such holds it stays subscribed. A forced release sends it a message, and after
a restart it has to subscribe again. Either makes the watchdog renew, and so find out what is lost.
"""

from collections.abc import Callable

from redlock_py.core.state import IN_FORCE, Claim
from redlock_py.core.timers import Timers
from redlock_py.runtime import Runtime
from redlock_py.stores.base import Store

KEEP_EVERY = 3.0  # The subscriber drops a channel that nobody has asked about for 10 s.


class Alerts:
    """Short holds never get here, so they pay nothing for it."""

    store: Store  # The native one. Its channels serve the other formats too.
    check_now: Callable[[Claim], None]

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_channel: dict[bytes, dict[Claim, None]] = {}
        self._timers = Timers(runtime, runtime.chore, self._keep_subscribed, vital=False)

    def add(self, claim: Claim) -> None:
        """Needs the mutex. A renewal has to follow, for what has happened so far."""
        channel = self._channel(claim)
        if channel not in self._by_channel:
            self._timers.add(channel, 0)
        self._by_channel.setdefault(channel, {})[claim] = None
        claim.note_alerted()

    def remove(self, claim: Claim) -> None:
        """Needs the mutex, and may be repeated."""
        claims = self._by_channel.get(channel := self._channel(claim), {})
        claims.pop(claim, None)
        if not claims:
            self._by_channel.pop(channel, None)
            self._timers.remove(channel)

    def on_force(self, key: bytes) -> None:
        self._renew(self.store.channel(key), lambda claim: claim.entry.key == key)

    def on_subscription(self, channel: bytes) -> None:
        self._renew(channel, lambda _: True)

    def _renew(self, channel: bytes, concerned: Callable[[Claim], bool]) -> None:
        with self._runtime.mutex:
            for claim in list(self._by_channel.get(channel, ())):
                if claim.state in IN_FORCE and concerned(claim):
                    self.check_now(claim)

    def _channel(self, claim: Claim) -> bytes:
        return self.store.channel(self.store.key(claim.target.encoded))

    async def _keep_subscribed(self, channels: list[bytes]) -> None:
        for channel in channels:
            with self._runtime.mutex:
                if (claim := next(iter(self._by_channel.get(channel, ())), None)) is None:
                    continue
                self._timers.add(channel, self._runtime.clock() + KEEP_EVERY)
            await self.store.listen(self.store.key(claim.target.encoded))
