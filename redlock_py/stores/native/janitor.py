"""Gives an expiry to the keys that have been left with none.

On a server that may evict, a key that is in use is pinned: it has no expiry. A rate limiter's use
ends with no request, so its last user comes back for it. If a key's last user dies, only a search
of the whole database can find it. The same search pins the keys that are in use but still have an
expiry, as the policy has changed since anybody wrote to them.
"""

import heapq
import logging
import math
from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.native import codec
from redlock_py.stores.scripts import script
from redlock_py.transport.node import Node
from redlock_py.transport.request import Request, Script
from redlock_py.transport.server import Server

SEARCH = script("native/search")
TIDY = script("native/tidy")
TIDY_LIMITERS = script("limiter/tidy")
PAUSE = 5.0  # Between two searches.
UNPIN_EVERY = 0.5
MOST_TO_UNPIN = 200_000  # Further keys are left to the search, to bound the client's memory.
WIND_UP_TIME = 0.1
KEYS_PER_SCRIPT = 100


class Janitor:
    """It searches only while its client is in use, so an idle client soon needs no thread."""

    def __init__(self, server: Server, prefix: bytes) -> None:
        self._server = server
        self._prefix = prefix
        self._due = -math.inf
        self._search_wanted = self._warned = False
        self._ends: dict[bytes, float] = {}  # When this client's use of each limiter's key ends.
        self._to_unpin: list[tuple[float, bytes]] = []  # A heap, with one of those for each key.
        self._ticker = server.runtime.chore(self._run)
        self._stop_at = math.inf
        server.runtime.on_drain(self._wind_up)

    def note_use(self) -> None:
        now = self._server.runtime.clock()
        if now >= self._due:
            self._due, self._search_wanted = now + PAUSE, True
            self._wake_by(now)

    def unpin_after(self, key: bytes, seconds: float) -> None:
        """A rate limiter's key has been pinned, and this client needs it for so long."""
        self.note_use()
        ends = self._server.runtime.clock() + seconds * 1.01  # The server's clock may run slow.
        with self._server.runtime.mutex:
            if key in self._ends:
                self._ends[key] = max(self._ends[key], ends)
            elif len(self._ends) < MOST_TO_UNPIN:
                self._ends[key] = ends
                heapq.heappush(self._to_unpin, (ends, key))
                self._wake_by(self._to_unpin[0][0] + UNPIN_EVERY)

    def _wake_by(self, when: float) -> None:
        self._stop_at = math.inf
        self._ticker.wake_by(when)

    def _wind_up(self) -> None:
        """A caller is waiting for this thread to end, so the rest is left to the next run."""
        self._stop_at = min(self._stop_at, self._server.runtime.clock() + WIND_UP_TIME)

    async def _run(self) -> None:
        await self._unpin_ended()
        if self._search_wanted:
            self._search_wanted = False
            await self._search_all()
        with self._server.runtime.mutex:
            if self._to_unpin and self._stop_at == math.inf:
                self._ticker.wake_by(self._to_unpin[0][0] + UNPIN_EVERY)

    async def _unpin_ended(self) -> None:
        now, ended = self._server.runtime.clock(), []
        with self._server.runtime.mutex:
            while self._to_unpin and self._to_unpin[0][0] <= now:
                _, key = heapq.heappop(self._to_unpin)
                if self._ends[key] > now:
                    heapq.heappush(self._to_unpin, (self._ends[key], key))
                else:
                    ended.append(key)
                    del self._ends[key]
        await self._tidy(TIDY_LIMITERS, ended)

    async def _search_all(self) -> None:
        primaries = self._server.topology.primaries()
        self._server.runtime.random.shuffle(primaries)  # A run may be cut short.
        for node in primaries:
            if self._server.runtime.clock() > self._stop_at:
                return
            try:
                await self._search(node)
            except LockError as error:
                if not (isinstance(error, Outage) or self._warned):
                    self._warned = True
                    self._server.runtime.log(
                        logging.WARNING, "the keys of dead holders cannot be tidied away: %s", error
                    )

    async def _search(self, node: Node) -> None:
        _, steps, cursor = await self._share(node)
        if not steps:
            return
        # Clients that run only now and then find no cursor, and must not all begin at the start.
        cursor = cursor or b"%d" % self._server.runtime.random.getrandbits(31)
        from_start = False
        try:
            for _ in range(steps):
                from_start = from_start or cursor == b"0"
                cursor, keys = await self._server.scan_step(
                    node, cursor, codec.pattern(self._prefix)
                )
                limiters = [key for key in keys if key.endswith(codec.RATE_KEY)]
                await self._tidy(TIDY_LIMITERS, limiters)
                await self._tidy(TIDY, [key for key in keys if not key.endswith(codec.RATE_KEY)])
                if (from_start and cursor == b"0") or self._server.runtime.clock() > self._stop_at:
                    break
        except Outage:
            raise
        except LockError:
            if from_start:
                raise
            cursor = b"0"  # Not every server takes a cursor that it did not give out.
        await self._share(node, cursor)

    async def _share(self, node: Node, *cursor: bytes) -> Any:
        key = b"%b:search%b" % (self._prefix, self._server.topology.tag_at(node))
        return await self._server.request(Request(key, SEARCH.pack((key,), cursor)))

    async def _tidy(self, tidy: Script, keys: list[bytes]) -> None:
        size = 1 if self._server.traits.one_slot else KEYS_PER_SCRIPT
        batches = [keys[start : start + size] for start in range(0, len(keys), size)]
        flag = (b"pin" if self._server.traits.pins else b"",)
        while batches and self._server.runtime.clock() <= self._stop_at:
            requests = [Request(batch[0], tidy.pack(batch, flag)) for batch in batches]
            replies = zip(batches, await self._server.call(requests, REQUEST_TIMEOUT), strict=True)
            rests = (keys[done[1] :] for keys, done in replies if not isinstance(done, LockError))
            batches = list(filter(None, rests))
