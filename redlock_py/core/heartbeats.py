"""Shows the server that this client's waiters are alive, for many names in one request."""

from collections.abc import Hashable
from functools import partial

from redlock_py.core.line import Line
from redlock_py.core.timers import Timers
from redlock_py.runtime import Runtime
from redlock_py.stores.base import Store


class Heartbeats:
    """A heartbeat wakes no waiter, unless its reply says that there is something to ask for.

    That also makes up for a wake-up that was lost.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._shards: dict[Hashable, Timers[Line]] = {}  # So that a silent primary delays no other.
        self._lines: dict[Line, Timers[Line]] = {}

    def keep(self, line: Line, sent: float) -> None:
        """Send them for a line until it is removed. Needs the mutex."""
        if line not in self._lines:
            self._plan(line, sent)

    def remove(self, line: Line) -> None:
        """Needs the mutex."""
        if timers := self._lines.pop(line, None):
            timers.remove(line)

    def _plan(self, line: Line, last_sent: float) -> None:
        store, key = line.resource
        if (timers := self._shards.get(shard := store.shard(key))) is None:
            ticker = partial(self._runtime.ticker, "redlock-heartbeat")
            timers = self._shards[shard] = Timers(self._runtime, ticker, self._send)
        timers.add(line, last_sent + store.heartbeat)
        self._lines[line] = timers

    async def _send(self, due: list[Line]) -> None:
        mutex, clock = self._runtime.mutex, self._runtime.clock
        by_store: dict[Store, dict[Line, bytes]] = {}
        with mutex:
            now = clock()
            for line in (each for each in due if each.waiters and each in self._lines):
                store = line.resource[0]
                if line.heard.sent > now - store.heartbeat / 2:  # A request has done its job.
                    self._plan(line, line.heard.sent)
                else:
                    self._plan(line, now)  # First, so that no failure leaves it without a timer.
                    by_store.setdefault(store, {})[line] = line.waiters[0].claim.entry.id
        for store, heads in by_store.items():
            waiters = [(line.resource[1], head) for line, head in heads.items()]
            results = await store.send_heartbeats(waiters)
            with mutex:
                now = clock()
                for line, (heard, ask_in) in zip(heads, results, strict=True):
                    line.heard = heard or line.heard
                    line.request_by(now + ask_in)
