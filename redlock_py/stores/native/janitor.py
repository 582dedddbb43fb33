"""Tidies the keys that dead clients have left with no expiry.

On a server that may evict, a key that is in use is pinned: it has no expiry. If its last user dies,
only a search of the whole database can find it.
"""

import contextlib
import logging
import math
from typing import Any

from redlock_py.errors import LockError, Outage
from redlock_py.runtime import REQUEST_TIMEOUT
from redlock_py.stores.native import codec
from redlock_py.stores.scripts import script
from redlock_py.transport.node import Node
from redlock_py.transport.request import Request
from redlock_py.transport.server import Server

SEARCH = script("native/search")
TIDY = script("native/tidy")
PAUSE = 5.0  # Between two runs.
WIND_UP_TIME = 0.1
KEYS_PER_SCRIPT = 200


class Janitor:
    """It works only while its client is in use, so an idle client needs no thread."""

    def __init__(self, server: Server, prefix: bytes) -> None:
        self._server = server
        self._prefix = prefix
        self._due = -math.inf
        self._warned = False
        self._ticker = server.runtime.ticker("redlock-janitor", self._run)
        self._stop_at = math.inf
        server.runtime.on_drain(self._wind_up)

    def note_use(self) -> None:
        now = self._server.runtime.clock()
        if now >= self._due:
            self._due, self._stop_at = now + PAUSE, math.inf
            with contextlib.suppress(RuntimeError):  # No thread can start.
                self._ticker.wake_by(now)

    def _wind_up(self) -> None:
        """A caller is waiting for this thread to end, so the rest is left to the next run."""
        self._stop_at = min(self._stop_at, self._server.runtime.clock() + WIND_UP_TIME)

    async def _run(self) -> None:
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
                await self._tidy(keys)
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

    async def _tidy(self, keys: list[bytes]) -> None:
        size = 1 if self._server.traits.one_slot else KEYS_PER_SCRIPT
        batches = [keys[start : start + size] for start in range(0, len(keys), size)]
        while batches and self._server.runtime.clock() <= self._stop_at:
            requests = [Request(batch[0], TIDY.pack(batch, ())) for batch in batches]
            replies = zip(batches, await self._server.call(requests, REQUEST_TIMEOUT), strict=True)
            rests = (keys[done[1] :] for keys, done in replies if not isinstance(done, LockError))
            batches = list(filter(None, rests))
