"""Asks a Cluster's other primaries whether one of them is still a primary, and on their side.

A primary that is cut off keeps its slots in everybody's map until `cluster-node-timeout`, which
is 15 s by default. A message published on it crosses the cluster bus, and shows at once whom it can
still reach.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from redlock_py.errors import LockError, Outage, UnsafeServer
from redlock_py.runtime import Coro, Runtime
from redlock_py.runtime.together import gather
from redlock_py.transport.connection import Connection, OneOff
from redlock_py.transport.faults import Deposed
from redlock_py.transport.settings import Address

ANSWER_TIME = 0.5
PROBE_TIME = 1.0
PUBLISH_AFTER = (0.01, 0.05, 0.2, 0.4)  # Pauses. A slow peer subscribes too late for the first.


class Probe:
    """`check(peer, spans)` raises unless a peer's `CLUSTER SLOTS` lets it vote for the primary."""

    def __init__(
        self,
        runtime: Runtime,
        primary: Address,
        prefix: bytes,
        check: Callable[[Address, Any], None],
    ) -> None:
        self._runtime = runtime
        self._primary = primary
        self._channel = b"%b:probe:%016x" % (prefix, runtime.random.getrandbits(64))
        self._check = check
        self._may_publish = True
        self._over = False

    async def run(self, peers: Sequence[Address]) -> None:
        """Raises unless the primary and those who confirm it are a majority."""
        needed = (len(peers) + 1) // 2
        if not needed:
            return
        jobs: list[Callable[[], Coro[bool]]] = [self._publish]
        jobs += [partial(self._ask, peer) for peer in peers]
        try:
            answers = await gather(
                self._runtime, jobs, PROBE_TIME, lambda so_far: so_far.count(True) >= needed
            )
        finally:
            self._over = True
        if answers.count(True) < needed:
            errors = [each for each in answers[1:] if isinstance(each, LockError)]
            kind = Deposed if any(isinstance(each, Deposed) for each in errors) else Outage
            raise kind(
                f"a replica of {self._primary} is missing, and no majority of the cluster's "
                f"primaries confirms it: {'; '.join(map(str, errors))}"
            )

    async def _publish(self) -> bool:
        try:
            async with OneOff(self._runtime, self._primary, ANSWER_TIME) as connection:
                for pause in PUBLISH_AFTER:
                    await self._runtime.signal().wait(pause)
                    if self._over:
                        break
                    await connection.command(b"PUBLISH", self._channel, b"", timeout=ANSWER_TIME)
        except UnsafeServer:
            self._may_publish = False
        return False

    async def _ask(self, peer: Address) -> bool:
        async with OneOff(self._runtime, peer, ANSWER_TIME) as connection:
            self._check(peer, await connection.command(b"CLUSTER", b"SLOTS", timeout=ANSWER_TIME))
            await self._listen(connection, peer)
        return True

    async def _listen(self, connection: Connection, peer: Address) -> None:
        """Wait for the message. Under an ACL without channels, the peer's map has to do."""
        try:
            await connection.command(b"SUBSCRIBE", self._channel, timeout=ANSWER_TIME)
        except UnsafeServer:
            return
        deadline = self._runtime.clock() + sum(PUBLISH_AFTER) + 0.1
        # A message that has arrived is read ahead of the reply to a PING.
        while (
            self._may_publish
            and (await connection.command(b"PING", timeout=ANSWER_TIME))[0] != b"message"
        ):
            if self._over or self._runtime.clock() > deadline:
                raise Outage(f"{peer} does not receive its messages")
            await self._runtime.signal().wait(0.01)
