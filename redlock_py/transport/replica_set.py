"""Which of a primary's replicas are in step, which are late, and which are missing. No I/O."""

from typing import NamedTuple

from redlock_py.transport.replica_report import ReplicaReport

SILENT_LAG = 3  # INFO rounds to whole seconds, so a healthy replica can show a lag of 2.
FORGET_AFTER = 300.0  # A replica that has been gone for this long was removed, not promoted.
CATCH_UP_TIME = 2.0  # A replica that is never further behind than this is in step.
UNSEEN = b"unseen"  # Stands for any replica that has left, and was not known to be in step.
FORGET_UNSEEN_AFTER = 10.0  # Sooner, as a reconnection looks just the same.
SHORTEST_VISIT = 0.25  # In less than this, no replica gets in step and is promoted.
RETRY_EVERY = 10.0  # How often to see if a dropped replica that shows no offset is back.


class Dropped(NamedTuple):
    """A replica that is no longer waited for."""

    online_at: float  # When it was last listed, give or take `CATCH_UP_TIME`.
    target: int  # The primary's offset at that time. Once it has that, it is back in step.


class Silence(NamedTuple):
    """A replica has stopped acknowledging, or has hung up. Its grace runs from `since`."""

    since: float
    offset: int  # It is over once the replica has reached this offset.


class Sighting(NamedTuple):
    """What a report shows of the replicas that confirm nothing, and not for how long."""

    attachments: int | None
    listed: set[bytes]
    mute: set[bytes]  # Those that are late, and have no offset or lag to tell since when.


class ReplicaSet:
    """A replica is in step from its first acknowledgement until `drop` gives up on it.

    One that may have left before the first report gets a grace too, unless `expected` says how
    many there are in all, and so many are in step.
    """

    def __init__(self, report: ReplicaReport, now: float, expected: int | None) -> None:
        self.in_step: set[bytes] = set()
        self.wanted = 0  # How many of those are online, for a WAIT to wait for.
        self.silences: dict[bytes, Silence] = {}
        self.report, self.probed_at = report, now
        self._dropped: dict[bytes, Dropped] = {}
        self._tried_at = now
        self.record(report, now)
        all_there = expected is not None and len(self.in_step) >= expected
        if not all_there and report.attachments != len(report.listed):
            self.silences[UNSEEN] = Silence(now, 0)

    @property
    def missing(self) -> bool:
        """Whether any replica that is not waited for may have been promoted."""
        return bool(self._dropped)

    @property
    def without_offset(self) -> set[bytes]:
        return {address for address, replica in self.report.online.items() if not replica.offset}

    @property
    def sighting(self) -> Sighting:
        mute = self.without_offset & {*self.silences, *self._dropped}
        return Sighting(self.report.attachments, self.report.listed, mute)

    def record(self, report: ReplicaReport, now: float) -> None:
        """`now` is when the report was asked for."""
        if now < self.probed_at:  # Another thread has recorded a later one.
            return
        before = self.report
        attached = (report.attachments or 0) - (before.attachments or 0)
        came_and_went = not 0 <= attached <= len(report.listed - before.listed)
        # One that was syncing or late may have caught up since, and then been promoted.
        if came_and_went or before.listed - report.listed - self.in_step:
            if now > self.probed_at + SHORTEST_VISIT:
                self.silences[UNSEEN] = Silence(now, 0)
            else:
                self._dropped[UNSEEN] = Dropped(now, 0)
        self._admit(report, now)
        self.report, self.probed_at = report, now
        self._recount()

        for address in self.in_step:
            replica, silence = report.online.get(address), self.silences.get(address)
            if replica is None:
                self._note_silence(address, now)
            elif replica.lag >= SILENT_LAG:
                self._note_silence(address, now - (replica.lag - 1))
            elif silence and replica.offset >= max(silence.offset, 1):
                del self.silences[address]

    def lacking(self, written: int, acknowledged: int) -> set[bytes]:
        """Those that may lack a write, given its offset and what a WAIT for it has answered."""
        online = self.report.online.items()
        reached = {k for k, each in online if 0 < written <= each.offset and each.lag < SILENT_LAG}
        return {*self.in_step, *self.silences} - reached - self._foremost(acknowledged)

    def note_acknowledgements(self, lacking: set[bytes], since: float) -> None:
        """Those replicas have not acknowledged a write of that time, and the others have."""
        for address in self.without_offset - lacking:
            self.silences.pop(address, None)
        for address in lacking - {UNSEEN}:
            if address in self.report.online:
                self._note_silence(address, since)

    def backdate(self, seen: Sighting, left_by: float | None, mute_since: float) -> None:
        """All that had left had done so by that time. `None` means that none ever did."""
        if seen != self.sighting:  # Another may have left since.
            return
        for address in seen.mute & self.silences.keys():
            self._note_silence(address, mute_since)
        if left_by is None:
            self.silences.pop(UNSEEN, None)
        else:
            for address in self.silences.keys() - self.report.online.keys():
                self._note_silence(address, left_by)

    def drop(self, over: dict[bytes, float], now: float) -> None:
        """Go on without these replicas, whose graces from those times are over."""
        for address, since in over.items():
            silence = self.silences.get(address)
            if address == UNSEEN and silence and silence.since > since:
                continue  # Yet another has left.
            self.in_step.discard(address)
            self.silences.pop(address, None)
            self._dropped[address] = Dropped(now, self.report.offset)
            self._tried_at = now
        self._recount()

    def start_retry(self, now: float) -> bool:
        """Whether to ask WAIT about dropped replicas now, as no offset shows their return."""
        if now < self._tried_at + RETRY_EVERY or not self.without_offset & self._dropped.keys():
            return False
        self._tried_at = now
        return True

    def end_retry(self, acknowledged: int) -> None:
        for address in self._foremost(acknowledged):
            self._readmit(address)
        self._recount()

    def note_confirmation(self, asked_at: float) -> None:
        """The authority, asked at that time, has confirmed the primary."""
        for address, dropped in list(self._dropped.items()):
            limit = FORGET_UNSEEN_AFTER if address == UNSEEN else FORGET_AFTER
            if asked_at > dropped.online_at + limit:
                del self._dropped[address]
        unseen = self.silences.get(UNSEEN)
        if unseen and asked_at > unseen.since + FORGET_UNSEEN_AFTER:  # The client only reads.
            del self.silences[UNSEEN]

    def _note_silence(self, address: bytes, since: float) -> None:
        earlier = self.silences.get(address, Silence(since, self.report.offset))
        self.silences[address] = earlier._replace(since=min(since, earlier.since))

    def _foremost(self, count: int) -> set[bytes]:
        """Those that a WAIT has counted, as it names none. Without offsets, the likeliest."""
        ranking = sorted(
            (replica.offset, address in self.in_step, address not in self.silences, address)
            for address, replica in self.report.online.items()
            if replica.lag < SILENT_LAG
        )
        return {address for *_, address in ranking[::-1][:count]}

    def _recount(self) -> None:
        self.wanted = len(self.in_step & self.report.online.keys())

    def _readmit(self, address: bytes) -> None:
        self._dropped.pop(address, None)
        self.in_step.add(address)

    def _admit(self, report: ReplicaReport, now: float) -> None:
        # A new replica is listed as online while it still loads its data, with an offset of 0.
        # So is every replica of a primary that has only just had its first write.
        none_has_data = not any(replica.offset for replica in report.online.values())
        for address, replica in report.online.items():
            dropped = self._dropped.get(address)
            if dropped is None:
                if replica.offset or none_has_data:
                    self.in_step.add(address)
            elif replica.offset >= max(dropped.target, 1) and replica.lag < SILENT_LAG:
                self._readmit(address)
            elif now > dropped.online_at + CATCH_UP_TIME:
                self._dropped[address] = Dropped(now, report.offset)
