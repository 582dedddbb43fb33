"""Each loss is told, in every way and in time, and none is false."""

from collections import defaultdict

from redlock_py import LockLost
from tests.simulation.checks.base import Check
from tests.simulation.records import HOLDER

DRIFT = 1.01
ROUND_TRIPS = 0.1  # Enough for a renewal, with a new connection and the replicas.
SHORTEST_PROVISIONAL = 1.4  # The least that a waiter enters on, less drift and a round trip.


def _survivable(ttl):
    """From a renewal's time to the lease's end on the fastest clock, less a timer's lateness."""
    return (ttl * (0.99 - 1 / 3) - 0.002) / DRIFT - 0.001


class Losses(Check):
    """Each hold is judged when its release is over."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._releases = defaultdict(list)  # By id: the servers that ran one, and its packet.
        self._released = []
        self._last_written = {}  # By id. A hold of which only a renewal was forgotten goes on.
        self._never_dropped = set()  # Holds that had run out, and that their release still found.
        self._receipts = defaultdict(dict)  # By id and server: when a release ended it in time.
        self._receipt_evicted = set()  # Those whose release came again after that.

    def script_ran(self, step):
        for id, (_, new) in step.changes.items():
            if new and new.status == HOLDER and step.server in self.truth.servers:
                self._last_written[id] = self.world.now
        if step.script == "release" and step.server in self.truth.servers:
            self._releases[step.arguments[0]].append((step.server, step.packet))
            old, _ = step.changes.get(step.arguments[0], (None, None))
            if old and old.status == HOLDER and old.ends <= step.server.keyspace.micros:
                self._never_dropped.add(step.arguments[0])
            elif old and old.status == HOLDER:
                self._receipts[step.arguments[0]][step.server] = self.world.now
            elif self._lost_receipt(step):
                self._receipt_evicted.add(step.arguments[0])

    def _lost_receipt(self, step):
        """Whether an earlier copy of this release was in time, and the key was evicted since."""
        for server, written in self._receipts.get(step.arguments[0], {}).items():
            if server is step.server or not self.truth.quorum:  # Else it has been replicated.
                evicted = (self.truth.evictions.get((s, step.name)) for s in (server, step.server))
                if any(at is not None and at >= written for at in evicted):
                    return True
        return False

    def leaving(self, tenure):
        tenure.left, tenure.lost_before = self.world.now, tenure.hold.lost
        self.truth.note_absence(tenure)
        if not tenure.call.fixed:
            self._check_told_in_time(tenure)

    def released(self, tenure, error):
        lost, name = tenure.hold.lost, tenure.parts[0].name
        self._released.append((tenure, lost))
        if not lost and (tenure.lost_before or tenure.refused or isinstance(error, LockLost)):
            self.history.violation("hidden loss", name, f"{tenure} was told, but is not `lost`")
        if error is None and lost:
            self.history.violation("hidden loss", name, f"the release of {tenure} did not raise")
        elif error is None and tenure.absent:
            self._judge_silence(tenure)
        if lost:
            self._judge_loss(tenure, name)

    def finished(self):
        for tenure, lost in self._released:
            process = tenure.call.process
            stopped = process.killed_at is not None or process in self.truth.closed
            if len(tenure.told) > lost or (lost and not tenure.told and not stopped):
                text = f"{tenure} has lost={lost}, and on_lost ran {len(tenure.told)} times"
                self.history.violation("hidden loss", tenure.parts[0].name, text)

    def _check_told_in_time(self, tenure):
        call, told = tenure.call, tenure.told[0] if tenure.told else self.world.now
        for part, absent_at in tenure.absent.items():
            still_absent = absent_at == self.world.now
            if still_absent and part.id in self.truth.forgotten and not self.truth.quorum:
                known_at = max(tenure.entered, self._last_written.get(part.id, 0))
                since = max(self.truth.forgotten[part.id][0], known_at)
                calm = call.process.outages.longest_calm(since, told)
                if calm > call.ttl / 3 * DRIFT + ROUND_TRIPS:
                    text = f"{tenure} was not told for {calm:.3f} s"
                    self.history.violation("hidden loss", part.name, text)

    def _judge_silence(self, tenure):
        for part, absent_at in tenure.absent.items():
            answered = {server for server, packet in self._releases[part.id] if packet.answered}
            found_since = any(at >= absent_at for at in self._receipts[part.id].values())
            excuses = {
                "release reached no server": len(answered) < len(self.truth.servers),
                "ran out, and was never dropped": part.id in self._never_dropped,
                "server went back to before the loss": self.truth.went_back(absent_at),
                # What ended it had reached no replica, so nobody was told that it had ended.
                "a failover undid the loss": found_since and not self.truth.quorum,
            }
            text = f"{tenure} was gone, and its release did not raise"
            self.history.judge("hidden loss", part.name, text, excuses)

    def _judge_loss(self, tenure, name):
        call, process = tenure.call, tenure.call.process
        deadline = process.true_time(tenure.deadline)
        ran_out = deadline <= (tenure.told[0] if tenure.told else self.world.now) + 1e-6
        if ran_out and call.fixed and tenure.deadline >= tenure.promised - 1e-6:
            return
        outage = process.outages.total(deadline - call.ttl * DRIFT, deadline)
        excuses = self.truth.why_forgotten(*(part.id for part in tenure.parts)) | {
            "client closed": process in self.truth.closed,
            # A renewal that nodes answer far apart can find each one's vote missing in turn.
            "outage": (ran_out or self.truth.quorum)
            and not call.fixed
            and outage >= _survivable(call.ttl),
            "outage just after a hand-off": ran_out
            and not call.fixed
            and process.outages.total(tenure.entered, deadline)
            >= max(deadline - tenure.entered - ROUND_TRIPS, SHORTEST_PROVISIONAL),
            "server went back under the release": self.truth.went_back(tenure.left),
            "receipt evicted before the release was resent": not tenure.lost_before
            and any(part.id in self._receipt_evicted for part in tenure.parts),
        }
        text = f"{tenure}, with {outage:.3f} s of outage: {tenure.hold._loss()}"
        self.history.judge("false loss", name, text, excuses)
