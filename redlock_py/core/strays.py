"""Removes waiters that the server has and their client does not.

A restart from a snapshot, or a failover to a lagging replica, brings back waiters that left long
ago. Their client is alive, so the server would offer each of them the lock, for seconds.
"""

from collections.abc import Container

from redlock_py.core.state import Resource
from redlock_py.runtime import Runtime
from redlock_py.stores.base import Store

PAUSE = 0.5  # Between two searches. Most suspects are only waiters that have just been served.


class Strays:
    """`live` has the id of each claim from before its first request until the server no longer
    takes it for a waiter."""

    def __init__(self, runtime: Runtime, live: Container[bytes]) -> None:
        self._runtime = runtime
        self._live = live
        self._suspects: dict[Store, dict[bytes, list[bytes]]] = {}
        self._next_search = 0.0
        self._ticker = runtime.chore(self._search)

    def suspect(self, resource: Resource) -> None:
        store, key = resource
        with self._runtime.mutex:
            self._suspects.setdefault(store, {})[key] = []
            self._ticker.wake_by(self._next_search)

    async def _search(self) -> None:
        """If this fails, the next heartbeat that meets a stray starts it again."""
        with self._runtime.mutex:
            self._next_search = self._runtime.clock() + PAUSE
            suspects, self._suspects = self._suspects, {}
        for store, keys in suspects.items():
            found = {}
            for key, waiters in (await store.remove_waiters(keys)).items():
                if strays := [each for each in waiters if each not in self._live]:
                    found[key] = strays
            if found:
                await store.remove_waiters(found)
