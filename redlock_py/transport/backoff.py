"""Spaces out a client's attempts to connect to a server that is down, whoever makes them."""

import math
import weakref

from redlock_py.errors import LockError
from redlock_py.runtime import Runtime, Signal

# A lease that is still running has been without its server for less than its ttl. So however short
# it is, a pause costs it no more than this share of that.
SHARE_OF_OUTAGE = 1 / 8
SHORTEST_PAUSE = 0.02
PAUSE_PER_DIAL = 0.36  # To any of the client's servers, so that all of them share a few a second.
LONGEST_PAUSE = 1.0  # A holder is to hear of a restart within 1.5 s.
JITTER = (2 / 3, 1.0)
FORGET_AFTER = 3.0  # With no attempt for so long, the next failure is taken for a new outage.


class _Down:
    """A server whose last connection has failed."""

    def __init__(self, now: float, dials: int) -> None:
        self.since = self.next_at = now
        self.dials = dials  # The client's count, as of the last attempt here.
        self.refusal: LockError | None = None
        self.refused_dial = -math.inf  # When the connection that met it was dialled.
        self.sleepers: list[Signal] = []

    def wake_all(self) -> None:
        for sleeper in self.sleepers:
            sleeper.set()
        self.sleepers = []


class Backoff:
    """Whoever wants a connection to such a server waits for the next attempt, and makes it or
    shares its outcome. So nobody fails on a refusal from before they asked."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._down: dict[str, _Down] = {}
        self.last_outage: dict[str, tuple[float, float]] = {}  # Its first and last failed dial.
        self._dials = 0
        self._stopped = False

    async def take_turn(self, server: str, patience: float) -> bool:
        """Return when the caller is to dial, after `patience` at most, or raise another's refusal.

        Says whether the server is in doubt. If so, the caller has to report how it went.
        """
        runtime, signal = self._runtime, self._runtime.signal()
        asked_at = runtime.clock()
        while True:
            with runtime.mutex:
                now, down = runtime.clock(), self._current(server)
                if down and down.refusal and down.refused_dial >= asked_at:
                    raise type(down.refusal)(str(down.refusal))
                if not down or now >= (turn := min(down.next_at, asked_at + patience)):
                    self._dials += 1
                    if down:
                        self._plan_next(down, now)
                    return down is not None
                down.sleepers.append(signal)
            await signal.wait(turn - now)

    def failed(self, server: str, dialled_at: float, error: LockError, answered: bool) -> None:
        """A connection has failed. If the server had `answered` on it, its dial had not."""
        with self._runtime.mutex:
            down = self._current(server) or _Down(self._runtime.clock(), self._dials)
            self._down[server] = down
            if dialled_at >= down.refused_dial:
                down.refusal, down.refused_dial = type(error)(str(error)), dialled_at
                if not answered:
                    self.last_outage[server] = (down.since, dialled_at)
                down.wake_all()

    def forget(self, server: str) -> None:
        """It has answered, or there is another reason to keep nobody waiting."""
        with self._runtime.mutex:
            if down := self._down.pop(server, None):
                down.wake_all()

    def stop(self) -> None:
        """The client is closing, and its last requests are not to wait."""
        with self._runtime.mutex:
            self._stopped = True
            for server in list(self._down):
                self.forget(server)

    def _current(self, server: str) -> _Down | None:
        down = None if self._stopped else self._down.get(server)
        return down if down and self._runtime.clock() < down.next_at + FORGET_AFTER else None

    def _plan_next(self, down: _Down, now: float) -> None:
        pause = min(
            max((now - down.since) * SHARE_OF_OUTAGE, SHORTEST_PAUSE),
            (self._dials - down.dials) * PAUSE_PER_DIAL,
            LONGEST_PAUSE,
        )
        down.next_at, down.dials = now + pause * self._runtime.random.uniform(*JITTER), self._dials


_backoffs = weakref.WeakKeyDictionary[Runtime, Backoff]()


def backoff_of(runtime: Runtime) -> Backoff:
    """The one that all connections of a session share."""
    return _backoffs.setdefault(runtime, Backoff(weakref.proxy(runtime)))
