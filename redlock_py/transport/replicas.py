"""Decides when a primary's reply can be believed: its replicas have it, or it is confirmed.

A deposed primary goes on taking writes, and so may a replica that still follows it. What gives it
away is the replica that was promoted, which no longer acknowledges anything. So a reply is
believed at once only if every replica has it. As a dead replica looks the same as a promoted one,
it takes an authority to tell them apart.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, cast

from redlock_py.errors import Outage, UnsafeServer
from redlock_py.runtime import Runtime
from redlock_py.runtime.together import SingleFlight
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import Deposed
from redlock_py.transport.preflight import ServerInfo
from redlock_py.transport.replica_report import read_report
from redlock_py.transport.replica_set import ReplicaSet, Silence
from redlock_py.transport.request import WAIT_OVERRUN, pack
from redlock_py.transport.settings import Address

REPORT_LASTS = 0.1  # A new replica takes longer than this to matter.
PROBE = [pack(b"INFO", b"replication"), pack(b"INFO", b"stats")]
LONGEST_USUAL_TRIP = 0.35
CONFIRMATION_LASTS = 0.5
WAIT_SLICE = 0.25  # The longest WAIT between two looks at why it takes so long.


class Authority(Protocol):
    """Whoever knows which server is the primary."""

    grace: float  # How long after a replica falls silent the authority is sure to know why.
    remembers_replicas: bool  # Whether it lists every replica that it may have promoted.

    def replicas_listed(self, address: Address) -> int:
        """How many replicas must acknowledge a write for it to need no confirmation."""

    async def confirm_primary(self, address: Address, run_id: str) -> None:
        """Raises `Deposed` if another server is the primary, and `Outage` if it cannot tell."""


class RoundTrip(NamedTuple):
    """One whose replies are to be confirmed."""

    connection: Connection
    sent: float
    answered: float
    piggyback: Sequence[Any]  # The replies to the commands that `Replicas.piggyback` added.
    timeout: float
    patient: bool  # Whether to wait out the grace for a replica that has just gone missing.

    @property
    def ran_by(self) -> float:
        """When it ran, to compare with when a probe was sent, as both take as long on the way.
        One that was held up may have run much later."""
        return max(self.sent, self.answered - LONGEST_USUAL_TRIP)


def _wait(count: int, seconds: float) -> tuple[bytes, ...]:
    return b"WAIT", b"%d" % count, b"%d" % max(seconds * 1000, 1)  # Zero would mean for ever.


class Replicas(ABC):
    """The replicas of one server process."""

    no_replicas_until = 0.0  # Until then, there is nothing to confirm.
    _address: Address

    @property
    def in_doubt(self) -> bool:
        """Whether the server may have been deposed, for all that is known."""
        return False

    @property
    def none_needed(self) -> bool:
        """Whether, at the last look, a reply could be believed with no confirmation at all."""
        return self.no_replicas_until == math.inf

    @abstractmethod
    def piggyback(self, confirming: bool, timeout: float) -> list[bytes]:
        """Commands to go in the same write as the requests, which saves round trips."""

    @abstractmethod
    async def confirm(self, trip: RoundTrip) -> None:
        """Raises `Outage` unless the replies can be believed."""

    @abstractmethod
    async def check(self, trip: RoundTrip) -> None:
        """For replies that need no replica. Raises only if the server is known to be deposed."""

    async def _count(self, trip: RoundTrip, wanted: int, seconds: float) -> int:
        timeout = trip.timeout + WAIT_OVERRUN
        try:
            return int(await trip.connection.command(*_wait(wanted, seconds), timeout=timeout))
        except UnsafeServer:
            raise UnsafeServer(
                f"{self._address} rejects WAIT, so its replicas cannot confirm a lock: "
                "allow the command, or pass replicas=0 to go without"
            ) from None


class SomeReplicas(Replicas):
    """`replicas=n`: any n will do, and nothing else will."""

    def __init__(self, address: Address, wanted: int) -> None:
        self._address = address
        self._wanted = wanted
        self.no_replicas_until = 0.0 if wanted else math.inf

    def piggyback(self, confirming: bool, timeout: float) -> list[bytes]:
        return [pack(*_wait(self._wanted, timeout / 2))] if confirming else []

    async def confirm(self, trip: RoundTrip) -> None:
        count, wanted = trip.piggyback[0] if trip.piggyback else None, self._wanted
        if not isinstance(count, int):
            count = await self._count(trip, wanted, trip.timeout / 2)
        if count < wanted:
            raise Outage(f"{count} of the {wanted} required replicas of {self._address} confirmed")

    async def check(self, trip: RoundTrip) -> None:
        pass


class AllReplicas(Replicas):
    """The default: every replica that is in step, and the authority while any is missing."""

    def __init__(
        self, runtime: Runtime, address: Address, info: ServerInfo, authority: Authority
    ) -> None:
        self._address = address
        self._runtime = runtime
        self._run_id = info.run_id
        self._authority = authority
        self._known = ReplicaSet(info.report, runtime.clock(), not authority.remembers_replicas)
        self._confirmation = SingleFlight(runtime, self._ask_authority)
        self._confirmed_at = -math.inf

    def piggyback(self, confirming: bool, timeout: float) -> list[bytes]:
        known, commands = self._known, []
        if self._probe_due(self._runtime.clock()) and (
            confirming or known.in_step or self._needs_authority
        ):
            commands += PROBE
        if confirming and known.in_step:
            commands.append(pack(*_wait(len(known.in_step), min(WAIT_SLICE, timeout / 2))))
        return commands

    async def confirm(self, trip: RoundTrip) -> None:
        known, piggyback = self._known, trip.piggyback
        if not self._record(trip.sent, piggyback) and self._probe_due(trip.ran_by):
            await self._probe(trip)
        count = piggyback[-1] if piggyback and isinstance(piggyback[-1], int) else 0
        if count < len(known.in_step):
            count = await self._wait_briefly(trip)
        if count < len(known.in_step) or known.silence:
            await self._wait_for_late(trip, count)

        no_replicas_until = known.probed_at + REPORT_LASTS
        if self._needs_authority:
            await self._be_confirmed()
            no_replicas_until = min(no_replicas_until, self._confirmed_at + CONFIRMATION_LASTS)
        if not (known.in_step or len(known.report.listed) > len(known.report.online)):
            self.no_replicas_until = no_replicas_until

    async def check(self, trip: RoundTrip) -> None:
        self._record(trip.sent, trip.piggyback)
        if self.in_doubt:
            try:
                await self._be_confirmed()
            except Deposed:
                raise
            except Outage:
                pass

    @property
    def in_doubt(self) -> bool:
        return bool(self._known.silence) or self._needs_authority

    @property
    def none_needed(self) -> bool:
        return not (self._known.in_step or self._known.report.listed or self.in_doubt)

    @property
    def _needs_authority(self) -> bool:
        listed = self._authority.replicas_listed(self._address)
        return self._known.missing or listed > len(self._known.in_step)

    def _probe_due(self, now: float) -> bool:
        return now > self._known.probed_at + REPORT_LASTS

    async def _probe(self, trip: RoundTrip) -> int:
        """Returns the primary's offset, which includes every write of the round trip."""
        asked_at = self._runtime.clock()
        replies = await trip.connection.exchange(b"".join(PROBE), len(PROBE), trip.timeout)
        if isinstance(replies[0], Exception):
            raise replies[0]
        self._record(asked_at, replies)
        return read_report(replies[0]).offset

    def _record(self, asked_at: float, replies: Sequence[Any]) -> bool:
        """Record the probe's report, if the replies begin with one. Says whether they do."""
        if not replies or not isinstance(replies[0], bytes):
            return False
        report = read_report(b"\n".join(each for each in replies if isinstance(each, bytes)))
        if not report.is_primary:
            raise Deposed(f"{self._address} is now a read-only replica")
        with self._runtime.mutex:
            self._known.record(report, asked_at)
        return True

    async def _wait_briefly(self, trip: RoundTrip) -> int:
        return await self._count(trip, len(self._known.in_step), min(WAIT_SLICE, trip.timeout / 2))

    async def _wait_for_late(self, trip: RoundTrip, count: int) -> None:
        """Return once the replicas have caught up, or the grace of those that have not is over."""
        known = self._known
        # WAIT alone will not do. Before Redis 7.2 each one waits for all writes so far, by any
        # client, so a replica that is further away than one WAIT lasts would never satisfy it.
        written = await self._probe(trip)
        # If this process was held up, the replicas may have answered until long after the trip.
        since = max(trip.sent, self._runtime.clock() - 3 * WAIT_SLICE)
        while True:
            with self._runtime.mutex:
                if known.reached(written) >= len(known.in_step):
                    return
                if count >= len(known.in_step) and not known.silence:
                    return
                known.note_silence(since)
                silence = cast(Silence, known.silence)
            grace_ends = silence.since + self._authority.grace
            if self._runtime.clock() < grace_ends:
                await self._be_confirmed(silence.since)  # So that a failover is followed at once.
                if not trip.patient:
                    raise Outage(f"a replica of {self._address} has just fallen silent")
            else:
                await self._be_confirmed(grace_ends)
                with self._runtime.mutex:
                    if known.silence is not None and known.silence.offset == silence.offset:
                        known.drop_late(max(count, known.reached(written)), self._runtime.clock())
                        return
            await self._runtime.signal().wait(0.02)  # WAIT returns at once if others satisfy it.
            count = await self._wait_briefly(trip)
            await self._probe(trip)

    async def _be_confirmed(self, since: float = -math.inf) -> None:
        """Have the authority confirm the primary, unless it did so lately, and after `since`."""
        since = max(since, self._runtime.clock() - CONFIRMATION_LASTS)
        while self._confirmed_at < since:
            await self._confirmation.run()

    async def _ask_authority(self) -> None:
        asked_at = self._runtime.clock()
        await self._authority.confirm_primary(self._address, self._run_id)
        with self._runtime.mutex:
            self._confirmed_at = asked_at
            self._known.note_confirmation(asked_at)
