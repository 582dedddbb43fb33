"""Which of a primary's replicas are in step, which are late, and which are missing. No I/O."""

from typing import NamedTuple

from redlock_py.transport.replica_report import Replica, ReplicaReport

SILENT_LAG = 3  # INFO rounds to whole seconds, so a healthy replica can show a lag of 2.
FORGET_AFTER = 300.0  # A replica that has been gone for this long was removed, not promoted.
CATCH_UP_TIME = 2.0  # A replica that is never further behind than this is in step.
UNSEEN = b"unseen"  # Stands for a replica that came and went between two reports.
FORGET_UNSEEN_AFTER = 10.0  # Sooner, as a backup or a reconnection looks just the same.
SHORTEST_VISIT = 0.25  # In less than this, it was most likely a known replica that reconnected.


class Dropped(NamedTuple):
    """A replica that is no longer waited for."""

    online_at: float  # When it was last listed, give or take `CATCH_UP_TIME`.
    target: int  # The primary's offset at that time. Once it has that, it is back in step.


class Silence(NamedTuple):
    """A replica that was in step has stopped acknowledging, or has hung up."""

    since: float
    offset: int  # It is over once every replica that was in step has reached this offset.


class ReplicaSet:
    """A replica is in step from its first acknowledgement until `drop_late` gives up on it.

    With `since_start`, a replica that left before the first report counts as missing too.
    """

    def __init__(self, report: ReplicaReport, now: float, since_start: bool) -> None:
        self.in_step: set[bytes] = set()
        self.silence: Silence | None = None
        self.report, self.probed_at = report, now
        self._dropped: dict[bytes, Dropped] = {}
        if since_start and report.attachments > len(report.listed):
            self._dropped[UNSEEN] = Dropped(now, 0)
        self.record(report, now)

    @property
    def missing(self) -> bool:
        """Whether any replica that is not waited for may have been promoted."""
        return bool(self._dropped)

    def record(self, report: ReplicaReport, now: float) -> None:
        """`now` is when the report was asked for."""
        if now < self.probed_at:  # Another thread has recorded a later one.
            return
        newcomers = report.listed - self.report.listed
        unexplained = report.attachments - self.report.attachments > len(newcomers)
        if unexplained and now > self.probed_at + SHORTEST_VISIT:
            self.in_step.add(UNSEEN)  # It gets the grace of any replica that has hung up.
        elif unexplained:
            self._dropped[UNSEEN] = Dropped(now, 0)
        self._admit(report, now)
        self.report, self.probed_at = report, now

        replicas = [report.online.get(address) for address in self.in_step]
        present = [each for each in replicas if each is not None]
        lag = max((each.lag for each in present), default=0)
        if lag >= SILENT_LAG:
            self.note_silence(now - (lag - 1))
        elif len(present) < len(replicas):
            self.note_silence(now)
        elif self.silence and all(each.offset >= self.silence.offset for each in present):
            self.silence = None

    def note_silence(self, since: float) -> None:
        earlier = self.silence or Silence(since, self.report.offset)
        self.silence = earlier._replace(since=min(since, earlier.since))

    def reached(self, offset: int) -> int:
        """How many of those in step had acknowledged this offset at the last report."""
        return sum(replica.offset >= offset for replica in self._answering().values())

    def drop_late(self, acknowledged: int, now: float) -> None:
        """Go on with only those that acknowledged a write. WAIT counts them, but names none."""
        answering = self._answering()
        timely = set(sorted(answering, key=answering.__getitem__, reverse=True)[:acknowledged])
        self._dropped.update(dict.fromkeys(self.in_step - timely, Dropped(now, self.report.offset)))
        self.in_step, self.silence = timely, None

    def note_confirmation(self, asked_at: float) -> None:
        """The authority, asked at that time, has confirmed the primary."""
        for address, dropped in list(self._dropped.items()):
            limit = FORGET_UNSEEN_AFTER if address == UNSEEN else FORGET_AFTER
            if asked_at > dropped.online_at + limit:
                del self._dropped[address]

    def _answering(self) -> dict[bytes, Replica]:
        online = self.report.online.items()
        return {k: each for k, each in online if k in self.in_step and each.lag < SILENT_LAG}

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
                del self._dropped[address]
                self.in_step.add(address)
            elif now > dropped.online_at + CATCH_UP_TIME:
                self._dropped[address] = Dropped(now, report.offset)
