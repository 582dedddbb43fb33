"""No name stays idle while a caller that could enter is waiting for it."""

from tests.simulation import records
from tests.simulation.checks.base import Check
from tests.simulation.checks.leftovers import LONGEST_OFFER
from tests.simulation.records import HOLDER, OFFER, WAITER

LOOK_EVERY = 0.1
LONGEST_IDLE = 0.25
HEARTBEAT = 1.01  # What a lost wake-up may cost, on the slowest clock.
RESTART_PAUSE = 2.02  # How long a client takes nothing once it has found a restart, likewise.
VOTING_TIME = 2.0  # How long a quorum may wait for a node that hangs.


class Progress(Check):
    """Holds may stand in the way, and so may offers to clients that cannot take them up.

    `Leftovers` limits how long either lasts. Any other offer is idle time, be it to a killed
    waiter or to one that a snapshot brought back.
    """

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._calls = {}
        self._busy_at = dict.fromkeys(self.truth.names, 0.0)
        self._offered_alive = set()
        self._entered = set()
        self._heard = {}  # By process and name: when each request was sent, and arrived.
        self._ended_at = {}
        self._released = set()
        self._outlived_data = {}  # By id: whether a late acquire found its tombstone forgotten.
        self._looking = False

    def call_began(self, call):
        self._calls[call] = None
        if not self._looking:
            self._look()

    def call_ended(self, call):
        self._calls.pop(call, None)
        self._ended_at[call] = self.world.now

    def entered(self, tenure):
        for part in tenure.parts:
            self._busy_at[part.name] = self.world.now
            self._entered.add(part.id)

    def script_ran(self, step):
        if step.script in ("acquire", "heartbeat"):
            heard = self._heard.setdefault((step.packet.process, step.name), [])
            heard.append((step.packet.sent, self.world.now))
        elif step.script == "release":
            self._released.add(step.arguments[0])
        for id, (old, new) in step.changes.items():
            held = any(
                each and each.status == HOLDER and not _is_offer(each) for each in (old, new)
            )
            if held and not self.truth.quorum:
                self._busy_at[step.name] = self.world.now
            if new and not old and (call := self.truth.call_of[id]) not in self._calls:
                self._outlived_data[id] = self.truth.went_back(call.began)
            if new and _is_offer(new) and _looks_alive(step.server, step.name, id):
                self._offered_alive.add((step.server, id))

    def _look(self):
        now, waiting = self.world.now, {}
        self._calls = {call: None for call in self._calls if call.process.killed_at is None}
        for call in self._calls:
            if call.waiting_for is not None:
                waiting.setdefault(call.waiting_for, []).append(call)
        for name, busy_at in self._busy_at.items():
            if name not in waiting:
                self._busy_at[name] = now
            elif now - busy_at >= LOOK_EVERY:
                self._look_at(name, waiting[name], now - busy_at)
        self._looking = bool(self._calls)
        if self._looking:
            self.world.scheduler.after(LOOK_EVERY, self._look)

    def _look_at(self, name, calls, idle):
        now = self.world.now
        obstacles = self._obstacles(name)
        blocked = not all(call.need.fits(obstacles) for call in calls)
        if blocked or all(self._troubled(call.process) for call in calls):
            self._busy_at[name] = now
        elif idle > LONGEST_IDLE + LOOK_EVERY:
            deaf = any(call.process.deafness.any(now - idle - HEARTBEAT, now) for call in calls)
            hung = any(server.frozen_until > now - idle for server in self.truth.servers)
            over = idle - LONGEST_IDLE - LOOK_EVERY
            excuses = {
                "wake-up lost": deaf and over <= HEARTBEAT,
                "dead waiter ahead": over <= HEARTBEAT and self._dead_waiter_is_first(name),
                "waiter found a restart late": any(
                    found_restart_late(self.truth, call.process, now) for call in calls
                ),
                "node hangs": self.truth.quorum and hung and over <= VOTING_TIME,
            }
            if not any(excuses.values()):
                self._busy_at[name] = now
            text = f"idle for {idle:.1f} s while {calls} waited"
            self.history.judge("progress", name, text, excuses)

    def _dead_waiter_is_first(self, name):
        """Only the next request can find that out."""
        for server in self.truth.servers:
            claims = records.on_server(server, name).items()
            queue = [(each.number, id, each.status) for id, each in claims if each.status != HOLDER]
            _, id, status = min(queue, default=(0, None, None))
            if status == WAITER and self.truth.call_of[id].process.killed_at is not None:
                return True
            # Only the first waiter is told of a lease that is about to end, even if it is frozen.
            # And a script skips only so many that look dead, and cannot tell the next to go on.
            if status == WAITER and not _looks_alive(server, name, id):
                return self.truth.small_scripts or self._troubled(self.truth.call_of[id].process)
        return False

    def _troubled(self, process):
        return process.outages.any(self.world.now - HEARTBEAT, self.world.now)

    def _obstacles(self, name):
        found = []
        for server in self.truth.servers:
            waiters = []
            for id, record in records.on_server(server, name).items():
                if record.status != WAITER:
                    found += [record.need] * self._may_block(server, id, record)
                elif _looks_alive(server, name, id):
                    waiters.append((record.number, id, record.need))
            if waiters:  # The first keeps the others out, with an offer or without.
                _, id, need = min(waiters)
                found += [need] * self._troubled(self.truth.call_of[id].process)
        return found

    def _left_in_outage(self, call, id):
        """Whether it is what an acquire left that could not be withdrawn, and may still last."""
        # One heartbeat serves all of a client's waiters for a name.
        ended_at = self._ended_at.get(call, self.world.now)
        heard = reversed(self._heard.get((call.process, call.claims.get(id)), ()))
        last_heard = next((arrived for sent, arrived in heard if sent <= ended_at), 0.0)
        lasts = max(call.ttl, LONGEST_OFFER)
        return (
            call not in self._calls
            and call.process.outages.any(call.began, self.world.now)
            and id not in self._released
            and self.world.now <= last_heard + lasts
        )

    def _may_block(self, server, id, record):
        call = self.truth.call_of[id]
        if _is_offer(record) and id not in self._entered:
            if call.process.killed_at is not None:
                return (server, id) in self._offered_alive
            late = self._outlived_data.get(id, False) or self._left_in_outage(call, id)
            return late or self._troubled(call.process)
        # A vote that has won nothing has to be given back.
        return record.kind != "q" or call.process.outages.any(call.began, self.world.now)


def found_restart_late(truth, process, now):
    """Whether an outage of its own kept it from hearing of the last restart until lately."""
    return (
        bool(truth.rollbacks)
        and process.outages.any_own(now - RESTART_PAUSE, now)
        and process.outages.longest_calm(truth.rollbacks[-1], now) <= RESTART_PAUSE
    )


def _is_offer(record):
    """A provisional hold is as idle as an offer, until its waiter enters."""
    return record.status == OFFER or record.provisional


def _looks_alive(server, name, id):
    """Whether the server has no way to tell that this waiter's process has been killed."""
    client = id.partition(b":")[0]
    heartbeat = server.entry(records.key_for(name))[0].get(b"@" + client)
    if heartbeat is None or int(heartbeat.split()[1]) <= server.micros():
        return False
    never_subscribed = heartbeat.split()[2][1:2] == b"n"
    return never_subscribed or bool(server.channels.get(b"redlock:inbox:" + client))
