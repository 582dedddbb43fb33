"""Decides when a primary's reply can be believed: its replicas have it, or it is confirmed.

A deposed primary goes on taking writes, and so may a replica that still follows it. What gives it
away is the replica that was promoted, which no longer acknowledges anything. So a reply is
believed at once only if every replica has it. As a dead replica looks the same as a promoted one,
it takes an authority to tell them apart, and a grace for the news to reach it. The primary does not
show when a replica left, so clients note in a key when they first saw that, and share the grace.
"""

import functools
import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from redlock_py.errors import Outage, UnsafeServer
from redlock_py.runtime import Runtime
from redlock_py.runtime.together import SingleFlight
from redlock_py.transport.connection import Connection
from redlock_py.transport.faults import Deposed
from redlock_py.transport.preflight import ServerInfo
from redlock_py.transport.replica_report import count_backups, read_report
from redlock_py.transport.replica_set import ReplicaSet, Sighting
from redlock_py.transport.request import WAIT_OVERRUN, Request, is_checked, pack
from redlock_py.transport.settings import Address

REPORT_LASTS = 0.1  # A new replica takes longer than this to matter.
PROBE = [pack(b"INFO", b"replication"), pack(b"INFO", b"stats")]
LONGEST_USUAL_TRIP = 0.35
CONFIRMATION_LASTS = 0.5
WAIT_SLICE = 0.25  # The longest WAIT between two looks at why it takes so long.
RETRY_WAIT = 0.15  # Dragonfly looks for acknowledgements only ten times a second.

_waits = operator.attrgetter("policy.waits")


class Authority(Protocol):
    """Whoever knows which server is the primary."""

    grace: float  # How long after a replica falls silent the authority is sure to know why.
    moved_at: float  # When it last named another primary. What it said before that is void.
    remembers_replicas: bool  # Whether it lists every replica that it may have promoted.

    def replicas_listed(self, address: Address) -> int:
        """How many replicas must acknowledge a write for it to need no confirmation."""

    async def confirm_primary(self, address: Address, run_id: str) -> None:
        """Raises `Deposed` if another server is the primary, and `Outage` if it cannot tell."""

    async def seen_for(
        self, connection: Connection, address: Address, facts: Sequence[bytes], timeout: float
    ) -> list[float]:
        """For how many seconds this primary's clients have seen each fact: see first_seen.lua."""


class RoundTrip(NamedTuple):
    """One whose replies are to be confirmed."""

    connection: Connection
    sent: float
    answered: float
    piggyback: Sequence[Any]  # The replies to the commands that `Replicas.piggyback` added.
    timeout: float
    patient: bool = True  # Whether to wait out the grace for a replica that has just gone missing.

    @property
    def ran_by(self) -> float:
        """When it ran, to compare with when a probe was sent, as both take as long on the way.
        One that was held up may have run much later."""
        return max(self.sent, self.answered - LONGEST_USUAL_TRIP)


def _wait(count: int, seconds: float) -> tuple[bytes, ...]:
    return b"WAIT", b"%d" % count, b"%d" % max(seconds * 1000, 1)  # Zero would mean for ever.


@functools.lru_cache(64)
def _packed_wait(count: int, seconds: float) -> bytes:
    return pack(*_wait(count, seconds))


class Replicas(ABC):
    """The replicas of one server process."""

    # Until then, a reply can be believed if what went along with its request is answered with
    # `proof`: the count of one WAIT, or nothing at all if there is no replica.
    steady_until = 0.0
    proof: list[int]
    owes_first_grace = False  # A replica had left before the first contact.
    _address: Address

    @property
    def in_doubt(self) -> bool:
        """Whether the server may have been deposed, for all that is known."""
        return False

    @property
    def none_needed(self) -> bool:
        """Whether, at the last look, a reply could be believed with no confirmation at all."""
        return not self.proof

    async def wait_out_first_grace(self, connection: Connection, timeout: float) -> None:
        """Before a request is sent, so that the grace does not use up the lease that it gets."""
        self.owes_first_grace = False

    @abstractmethod
    def piggyback(self, requests: Sequence[Request], now: float, timeout: float) -> list[bytes]:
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
        self.steady_until, self.proof = math.inf, [wanted] if wanted else []

    def piggyback(self, requests: Sequence[Request], now: float, timeout: float) -> list[bytes]:
        waits = self._wanted and any(map(_waits, requests))
        return [_packed_wait(self._wanted, timeout / 2)] if waits else []

    async def confirm(self, trip: RoundTrip) -> None:
        count, wanted = trip.piggyback[0] if trip.piggyback else None, self._wanted
        if not isinstance(count, int):
            count = wanted and await self._count(trip, wanted, trip.timeout / 2)
        if count < wanted:
            raise Outage(f"{count} of the {wanted} required replicas of {self._address} confirmed")
        self.steady_until = math.inf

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
        expected = authority.replicas_listed(address) if authority.remembers_replicas else None
        known = self._known = ReplicaSet(info.report, runtime.clock(), expected)
        # What other clients have been told. Where there are no offsets, they may have noted a
        # mute replica that has come back since, and that note must go.
        self._shared = None if known.silences or known.without_offset else known.sighting
        # Without offsets, it takes a write to show which replicas are there.
        self.owes_first_grace = bool(known.silences) and not known.without_offset
        self._confirmation = SingleFlight(runtime, self._ask_authority)
        self._confirmed_at = -math.inf
        self.proof = []

    async def wait_out_first_grace(self, connection: Connection, timeout: float) -> None:
        now = self._runtime.clock()
        trip = RoundTrip(connection, now, now, (), timeout)
        await self._wait_for_late(trip, len(self._known.report.online))
        self.owes_first_grace = False

    def piggyback(self, requests: Sequence[Request], now: float, timeout: float) -> list[bytes]:
        known, commands = self._known, []
        if now > self.steady_until and self._wants_probe(requests, now):
            commands += PROBE
        if known.wanted and any(map(_waits, requests)):
            commands.append(_packed_wait(known.wanted, min(WAIT_SLICE, timeout / 2)))
        return commands

    async def confirm(self, trip: RoundTrip) -> None:
        known, piggyback = self._known, trip.piggyback
        probed = self._record(trip.sent, piggyback)
        if not probed and (probed := trip.ran_by > known.probed_at + REPORT_LASTS):
            await self._probe(trip)
        count = piggyback[-1] if piggyback and isinstance(piggyback[-1], int) else 0
        if count < known.wanted and trip.answered < trip.sent + WAIT_SLICE:  # It was for too few.
            count = await self._wait_briefly(trip)
        if count < len(known.in_step) or known.silences:
            await self._wait_for_late(trip, count)
        if probed and trip.patient:
            await self._retry_dropped(trip)
            await self._share_sighting(trip)
        if self._needs_authority:
            await self._be_confirmed()
        self._note_if_steady()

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
        return bool(self._known.silences) or self._needs_authority

    @property
    def none_needed(self) -> bool:
        return not (self._known.in_step or self._known.report.listed or self.in_doubt)

    @property
    def _needs_authority(self) -> bool:
        listed = self._authority.replicas_listed(self._address)
        return self._known.missing or listed > len(self._known.in_step)

    def _wants_probe(self, requests: Sequence[Request], now: float) -> bool:
        checks = any(map(is_checked, requests)) and bool(self._known.in_step or self.in_doubt)
        return now > self._known.probed_at + REPORT_LASTS and (checks or any(map(_waits, requests)))

    def _note_if_steady(self) -> None:
        """It is if one WAIT covers every replica that matters, until either look is due again."""
        with self._runtime.mutex:
            known = self._known
            arriving = known.report.listed - known.report.online.keys()
            if not (known.silences or arriving or known.wanted < len(known.in_step)):
                until = known.probed_at + REPORT_LASTS
                if self._needs_authority:
                    until = min(until, self._confirmed_at + CONFIRMATION_LASTS)
                self.proof = [known.wanted] if known.wanted else []
                self.steady_until = until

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
            self.steady_until = 0.0
            self._known.record(report, asked_at)
        return True

    async def _wait_briefly(self, trip: RoundTrip) -> int:
        wanted = self._known.wanted
        return wanted and await self._count(trip, wanted, min(WAIT_SLICE, trip.timeout / 2))

    async def _wait_for_late(self, trip: RoundTrip, count: int) -> None:
        """Return once the replicas have caught up, or the grace of those that have not is over."""
        known, grace, runtime = self._known, self._authority.grace, self._runtime
        # WAIT alone will not do. Before Redis 7.2 each one waits for all writes so far, by any
        # client, so a replica that is further away than one WAIT lasts would never satisfy it.
        written = await self._probe(trip)
        # If this process was held up, the replicas may have answered until long after the trip.
        since = max(trip.sent, runtime.clock() - 3 * WAIT_SLICE)
        with runtime.mutex:
            self.steady_until = 0.0
            lacking = known.lacking(written, count)
            known.note_acknowledgements(lacking, since)
        await self._share_sighting(trip)
        with runtime.mutex:  # Each has a grace of its own, or a dead one would hide a promotion.
            late = {k: each.since for k, each in known.silences.items() if k in lacking}
            late |= dict.fromkeys(lacking & known.in_step - late.keys(), since)
        while late:
            now = runtime.clock()
            if over := {address: began for address, began in late.items() if began + grace <= now}:
                await self._be_confirmed(max(over.values()) + grace)
                with runtime.mutex:
                    known.drop(over, runtime.clock())
            else:
                await self._be_confirmed(max(late.values()))  # To follow a failover at once.
                if not trip.patient:
                    raise Outage(f"a replica of {self._address} has just fallen silent")
                await runtime.signal().wait(REPORT_LASTS)  # WAIT is not for those that have left.
                count = await self._wait_briefly(trip)
                await self._probe(trip)
            with runtime.mutex:
                lacking = known.lacking(written, count) - over.keys()
            late = {address: began for address, began in late.items() if address in lacking}

    async def _share_sighting(self, trip: RoundTrip) -> None:
        """Tell other clients of a change, and learn if one of them saw it earlier."""
        with self._runtime.mutex:
            seen = self._known.sighting
        if seen == self._shared:
            return
        left = await self._who_has_left(trip, seen)
        facts = [left, b" ".join([left, *sorted(seen.mute)]) if seen.mute else b""]
        facts = [fact and b"%b %b" % (self._run_id.encode(), fact) for fact in facts]
        ages = [0.0, 0.0]
        if any(facts) or self._known.without_offset:
            connection = trip.connection
            ages = await self._authority.seen_for(connection, self._address, facts, trip.timeout)
        now = self._runtime.clock()
        with self._runtime.mutex:
            self._known.backdate(seen, now - ages[0] if left else None, now - ages[1])
        self._shared = seen

    async def _who_has_left(self, trip: RoundTrip, seen: Sighting) -> bytes:
        """Text that changes whenever a replica leaves. It is empty if none ever has."""
        if seen.attachments is None:
            return b" ".join([b"all but", *sorted(seen.listed)])
        departures = seen.attachments - len(seen.listed)
        if departures:
            # A backup that began after the sighting would hide a departure. The probe shows it.
            commands = pack(b"INFO", b"commandstats") + b"".join(PROBE)
            asked_at = self._runtime.clock()
            calls, *probe = await trip.connection.exchange(commands, 1 + len(PROBE), trip.timeout)
            self._record(asked_at, probe)
            if isinstance(calls, bytes) and self._known.report.attachments == seen.attachments:
                departures -= count_backups(calls)
        return b"%d" % departures if departures else b""

    async def _retry_dropped(self, trip: RoundTrip) -> None:
        known = self._known
        with self._runtime.mutex:
            due = known.start_retry(self._runtime.clock())
        if due:
            count = await self._count(trip, len(known.report.online), RETRY_WAIT)
            with self._runtime.mutex:
                self.steady_until = 0.0
                known.end_retry(count)

    async def _be_confirmed(self, since: float = -math.inf) -> None:
        """Have the authority confirm the primary, unless it did so lately, and after `since`."""
        since = max(since, self._runtime.clock() - CONFIRMATION_LASTS, self._authority.moved_at)
        while self._confirmed_at < since:
            await self._confirmation.run()

    async def _ask_authority(self) -> None:
        asked_at = self._runtime.clock()
        await self._authority.confirm_primary(self._address, self._run_id)
        with self._runtime.mutex:
            self._confirmed_at = asked_at
            self._known.note_confirmation(asked_at)
