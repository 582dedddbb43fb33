"""Decides when a primary's reply can be believed: its replicas have it, or it is confirmed.

A deposed primary goes on taking writes, and so may a replica that still follows it. What gives it
away is the replica that was promoted, which no longer acknowledges anything. So a reply is
believed at once only if every replica has it. As a dead replica looks the same as a promoted one,
it takes an authority to tell them apart.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol, cast

from redlock_py.errors import Outage, UnsafeServer
from redlock_py.runtime import Runtime, clock
from redlock_py.runtime.together import SharedJob
from redlock_py.transport.census import Census, read_census
from redlock_py.transport.facts import Facts
from redlock_py.transport.faults import Deposed
from redlock_py.transport.link import Link
from redlock_py.transport.request import pack
from redlock_py.transport.roster import Roster, Silence
from redlock_py.transport.settings import Address

CENSUS_LASTS = 0.1  # A new replica takes longer than this to matter.
CENSUS = [pack(b"INFO", b"replication"), pack(b"INFO", b"stats")]
CONFIRMATION_LASTS = 0.5
WAIT_SLICE = 0.25  # The longest WAIT between two looks at why it takes so long.
WAIT_OVERRUN = 0.1  # The server checks for the end of a WAIT only ten times a second.


class Authority(Protocol):
    """Whoever knows which server is the primary."""

    grace: float  # How long after a replica falls silent the authority is sure to know why.
    remembers_replicas: bool  # Whether it lists every replica that it may have promoted.

    def replicas_listed(self, address: Address) -> int:
        """How many replicas must acknowledge a write for it to need no confirmation."""

    async def confirm_primary(self, address: Address, run_id: str) -> None:
        """Raises `Deposed` if another server is the primary, and `Outage` if it cannot tell."""


def _wait(count: int, seconds: float) -> tuple[bytes, ...]:
    return b"WAIT", b"%d" % count, b"%d" % max(seconds * 1000, 1)  # Zero would mean for ever.


class Replicas(ABC):
    """The replicas of one server process.

    `riders` are commands that go in the same write as the requests, to save round trips. Their
    replies are then passed to `confirm` or `check`.
    """

    alone_until = 0.0  # Until then, there is nothing to confirm.

    def __init__(self, address: Address) -> None:
        self._address = address

    @abstractmethod
    def riders(self, confirming: bool, timeout: float) -> list[bytes]: ...

    @abstractmethod
    async def confirm(
        self, link: Link, sent: float, riders: Sequence[Any], timeout: float, patient: bool
    ) -> None:
        """Raises `Outage` unless the replies on `link` can be believed.

        Only a `patient` caller waits out the grace for a replica that has just gone missing.
        """

    @abstractmethod
    async def check(self, sent: float, riders: Sequence[Any]) -> None:
        """For replies that need no replica. Raises only if the server is known to be deposed."""

    async def _count(self, link: Link, wanted: int, seconds: float, timeout: float) -> int:
        try:
            count: int = await link.ask(*_wait(wanted, seconds), timeout=timeout + WAIT_OVERRUN)
        except UnsafeServer:
            raise UnsafeServer(
                f"{self._address} rejects WAIT, so its replicas cannot confirm a lock: "
                "allow the command, or pass replicas=0 to go without"
            ) from None
        return count


class SomeReplicas(Replicas):
    """`replicas=n`: any n will do, and nothing else will."""

    def __init__(self, address: Address, wanted: int) -> None:
        super().__init__(address)
        self._wanted = wanted
        self.alone_until = 0.0 if wanted else math.inf

    def riders(self, confirming: bool, timeout: float) -> list[bytes]:
        return [pack(*_wait(self._wanted, timeout / 2))] if confirming else []

    async def confirm(
        self, link: Link, sent: float, riders: Sequence[Any], timeout: float, patient: bool
    ) -> None:
        count = riders[0] if riders else None
        if not isinstance(count, int):
            count = await self._count(link, self._wanted, timeout / 2, timeout)
        if count < self._wanted:
            raise Outage(
                f"{count} of the {self._wanted} required replicas of {self._address} confirmed"
            )

    async def check(self, sent: float, riders: Sequence[Any]) -> None:
        pass


class AllReplicas(Replicas):
    """The default: every replica that is in step, and the authority while any is missing."""

    def __init__(
        self, runtime: Runtime, address: Address, facts: Facts, authority: Authority
    ) -> None:
        super().__init__(address)
        self._runtime = runtime
        self._run_id = facts.run_id
        self._authority = authority
        self._roster = Roster(facts.census, clock(), not authority.remembers_replicas)
        self._confirmation = SharedJob(runtime, self._ask_authority)
        self._confirmed_at = -math.inf

    def riders(self, confirming: bool, timeout: float) -> list[bytes]:
        roster, commands = self._roster, []
        if self._census_due and (confirming or roster.in_step or self._needs_authority):
            commands += CENSUS
        if confirming and roster.in_step:
            commands.append(pack(*_wait(len(roster.in_step), min(WAIT_SLICE, timeout / 2))))
        return commands

    async def confirm(
        self, link: Link, sent: float, riders: Sequence[Any], timeout: float, patient: bool
    ) -> None:
        roster = self._roster
        if not self._record_rider(sent, riders) and self._census_due:
            await self._take_census(link, timeout)
        count = riders[-1] if riders and isinstance(riders[-1], int) else 0
        if count < len(roster.in_step):
            count = await self._wait_briefly(link, timeout)
        if count < len(roster.in_step) or roster.silence:
            await self._wait_for_late(link, sent, count, timeout, patient)

        alone_until = roster.counted_at + CENSUS_LASTS
        if self._needs_authority:
            await self._be_confirmed()
            alone_until = min(alone_until, self._confirmed_at + CONFIRMATION_LASTS)
        if not (roster.in_step or len(roster.census.listed) > len(roster.census.online)):
            self.alone_until = alone_until

    async def check(self, sent: float, riders: Sequence[Any]) -> None:
        self._record_rider(sent, riders)
        if self._roster.silence or self._needs_authority:
            try:
                await self._be_confirmed()
            except Deposed:
                raise
            except Outage:
                pass

    @property
    def _needs_authority(self) -> bool:
        listed = self._authority.replicas_listed(self._address)
        return self._roster.missing or listed > len(self._roster.in_step)

    @property
    def _census_due(self) -> bool:
        return clock() > self._roster.counted_at + CENSUS_LASTS

    async def _take_census(self, link: Link, timeout: float) -> int:
        """Returns the primary's offset, which includes every write made on `link`."""
        asked_at = clock()
        replies = await link.exchange(b"".join(CENSUS), len(CENSUS), timeout)
        if isinstance(replies[0], Exception):
            raise replies[0]
        self._record_rider(asked_at, replies)
        return read_census(replies[0]).offset

    def _record_rider(self, sent: float, riders: Sequence[Any]) -> bool:
        """Record the census that the riders' replies begin with, and say whether they do."""
        if found := bool(riders) and isinstance(riders[0], bytes):
            text = b"\n".join(each for each in riders if isinstance(each, bytes))
            self._record(read_census(text), sent)
        return found

    def _record(self, census: Census, asked_at: float) -> None:
        if not census.is_primary:
            raise Deposed(f"{self._address} is now a read-only replica")
        with self._runtime.mutex:
            self._roster.record(census, asked_at)

    async def _wait_briefly(self, link: Link, timeout: float) -> int:
        seconds = min(WAIT_SLICE, timeout / 2)
        return await self._count(link, len(self._roster.in_step), seconds, timeout)

    async def _wait_for_late(
        self, link: Link, sent: float, count: int, timeout: float, patient: bool
    ) -> None:
        """Return once the replicas have caught up, or the grace of those that have not is over."""
        roster = self._roster
        # WAIT alone will not do. Before Redis 7.2 each one waits for all writes so far, by any
        # client, so a replica that is further away than one WAIT lasts would never satisfy it.
        written = await self._take_census(link, timeout)
        while True:
            with self._runtime.mutex:
                if roster.reached(written) >= len(roster.in_step):
                    return
                if count >= len(roster.in_step) and not roster.silence:
                    return
                roster.note_silence(sent)
                silence = cast(Silence, roster.silence)
            grace_ends = silence.since + self._authority.grace
            if clock() < grace_ends:  # Ask all the same, to follow a failover without delay.
                await self._be_confirmed(silence.since)
                if not patient:
                    raise Outage(f"a replica of {self._address} has just fallen silent")
            else:
                await self._be_confirmed(grace_ends)
                with self._runtime.mutex:
                    if roster.silence is not None and roster.silence.offset == silence.offset:
                        roster.drop_late(max(count, roster.reached(written)), clock())
                        return
            await self._runtime.signal().wait(0.02)  # WAIT returns at once if others satisfy it.
            count = await self._wait_briefly(link, timeout)
            await self._take_census(link, timeout)

    async def _be_confirmed(self, since: float = -math.inf) -> None:
        """Have the authority's word, asked for lately and no earlier than `since`."""
        since = max(since, clock() - CONFIRMATION_LASTS)
        while self._confirmed_at < since:
            await self._confirmation.run()

    async def _ask_authority(self) -> None:
        asked_at = clock()
        await self._authority.confirm_primary(self._address, self._run_id)
        with self._runtime.mutex:
            self._confirmed_at = asked_at
            self._roster.note_confirmation(asked_at)
