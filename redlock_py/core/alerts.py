"""Lets a long hold hear of a forced release or a restart at once, and not at its next renewal.

While the client has such holds it stays subscribed. A forced release sends it a message, and after
a restart it has to subscribe again. Either makes the watchdog renew, and so find out what is lost.
"""

import contextlib
from collections.abc import Callable

from redlock_py.core.state import IN_FORCE, Claim
from redlock_py.runtime import Runtime
from redlock_py.stores.base import Store

KEEP_EVERY = 3.0  # The subscriber drops a channel that nobody has asked about for 10 s.


class Alerts:
    """Short holds never get here, so they pay nothing for it."""

    store: Store  # The native one. Its channels serve the other formats too.
    renew_now: Callable[[Claim], None]

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_channel: dict[bytes, dict[Claim, None]] = {}
        self._unasked: dict[bytes, None] = {}  # The channels that the ticker has yet to see.
        self._keep_at = 0.0
        self._ticker = runtime.ticker("redlock-alerts", self._keep_subscribed)

    def add(self, claim: Claim) -> None:
        """Needs the mutex. A renewal has to follow, for what has happened so far."""
        channel = self._channel(claim)
        if channel not in self._by_channel:
            self._unasked[channel] = None
            with contextlib.suppress(RuntimeError):  # No thread can start, and renewal goes on.
                self._ticker.wake_by(0)
        self._by_channel.setdefault(channel, {})[claim] = None
        claim.note_alerted()

    def remove(self, claim: Claim) -> None:
        """Needs the mutex, and may be repeated."""
        claims = self._by_channel.get(channel := self._channel(claim), {})
        claims.pop(claim, None)
        if not claims:
            self._by_channel.pop(channel, None)

    def on_force(self, key: bytes) -> None:
        self._renew(self.store.channel(key), lambda claim: claim.entry.key == key)

    def on_subscription(self, channel: bytes) -> None:
        self._renew(channel, lambda _: True)

    def _renew(self, channel: bytes, concerned: Callable[[Claim], bool]) -> None:
        with self._runtime.mutex:
            for claim in list(self._by_channel.get(channel, ())):
                if claim.state in IN_FORCE and concerned(claim):
                    self.renew_now(claim)

    def _channel(self, claim: Claim) -> bytes:
        return self.store.channel(self.store.key(claim.target.encoded))

    async def _keep_subscribed(self) -> None:
        with self._runtime.mutex:
            now, channels, self._unasked = self._runtime.clock(), list(self._unasked), {}
            if now >= self._keep_at:
                self._keep_at, channels = now + KEEP_EVERY, list(self._by_channel)
            if self._by_channel:
                self._ticker.wake_by(self._keep_at)
            claims = [next(iter(self._by_channel.get(each, ())), None) for each in channels]
        for claim in filter(None, claims):
            await self.store.listen(self.store.key(claim.target.encoded))
