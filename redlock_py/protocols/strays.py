"""Removes waiters that the server has and their client does not.

A restart from a snapshot, or a failover to a lagging replica, brings back waiters that left long
ago. Their client is alive, so the server would offer each of them the lock, for seconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from redlock_py.protocols.scripts import script
from redlock_py.runtime import clock
from redlock_py.transport.inbox import Listener
from redlock_py.transport.request import Request
from redlock_py.transport.server import Server

STRAYS = script("queue/strays")
PAUSE = 0.5  # Between two searches. Most suspects are only waiters that have just been served.


class Claimants(Listener, Protocol):
    """The client's side of its claims."""

    def knows(self, claim_id: bytes) -> bool:
        """True from before a claim's first request until it ends."""


class Strays:
    def __init__(self, server: Server, client_id: bytes, claimants: Claimants) -> None:
        self._server = server
        self._client_id = client_id
        self._claimants = claimants
        self._suspects: set[bytes] = set()
        self._next_search = 0.0
        self._ticker = server.runtime.ticker("redlock-strays", self._search)

    def suspect(self, key: bytes) -> None:
        self._suspects.add(key)
        self._ticker.wake_by(self._next_search)

    async def _search(self) -> None:
        """If this fails, the next heartbeat that meets a stray starts it again."""
        self._next_search = clock() + PAUSE
        keys = [self._suspects.pop() for _ in range(len(self._suspects))]
        found = {}
        for key, waiters in zip(keys, await self._remove({key: [] for key in keys}), strict=True):
            listed = waiters if isinstance(waiters, list) else []
            if strays := [each for each in listed if not self._claimants.knows(each)]:
                found[key] = strays
        await self._remove(found)

    async def _remove(self, strays: dict[bytes, list[bytes]]) -> Sequence[Any]:
        requests = [
            Request(key, STRAYS.pack((key,), (self._client_id, *ids)))
            for key, ids in strays.items()
        ]
        return await self._server.call(requests) if requests else ()
