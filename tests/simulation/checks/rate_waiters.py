"""A rate limiter's callers go on in order, on time, and as soon as there are permits for them."""

from dataclasses import dataclass, field

from tests.simulation.batches import GRANTED
from tests.simulation.checks.base import Check
from tests.simulation.checks.progress import HEARTBEAT, LONGEST_IDLE, LOOK_EVERY, found_restart_late
from tests.simulation.checks.quotas import ROUNDING, Quotas
from tests.simulation.checks.sleepers import Sleepers

DRIFT = 0.0101  # Of a process's clock.
LATE_SHARE, LATE_LEAST = 0.1, 0.025  # How late a grant may be used: of `per`, and in seconds.
ROUND_TRIP = 0.015  # The longest with no fault, and with a replica's confirmation.
PLACE_LASTS = 2.0
BACKOFF = 0.25  # After a failed request, each caller sleeps for up to so long.


@dataclass
class Spender:
    """What the replies have shown of one call."""

    ticket: int | None = None
    waited_for: list = field(default_factory=list)  # Each time that it was another window.
    moved_at: float = 0.0  # When that list last grew.
    grants: dict = field(default_factory=dict)  # By errand: when each copy was made, and begins.
    granted: bool = False  # By its latest step.
    chance: float = 0.0  # When its latest refusal said that it could pass.
    wait: float = 0.0  # How far ahead that was.
    overtaken_by: tuple | None = None  # The later call, and whether it passed before that chance.

    @property
    def protected(self):
        """The windows in which later callers have to leave room for it."""
        sent_back = len(set(self.waited_for)) < len(self.waited_for)
        kept = [each for each in self.waited_for if sent_back and self.wait <= each[1]]
        return kept + self.waited_for[-1:]


class RateWaiters(Check):
    """It reads the model that `Rates` writes."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._quotas = Quotas(self.world, self.truth)
        self._spenders = {}  # By call, in order of arrival, until it has its answer.
        self._ended_at = {}
        self._sleepers = Sleepers(self, "idle permits", self._could_pass, self._why_idle)

    def spend_began(self, call):
        call.behind = [e for e in self._spenders if e.process is call.process and e.waits]
        self._spenders[call] = Spender()
        if call.waits:
            self._sleepers.add(call)

    def rate_step(self, step):
        spender, now = self._spenders.get(step.call), self.world.now
        if step.status == GRANTED and step.server in self.truth.servers:
            self._check_room_is_left(step)
        if spender is None or step.verb != "take":
            return
        spender.ticket, spender.granted = step.ticket, step.status == GRANTED
        slowest = max(step.parts, key=lambda each: each.delay).window
        if spender.granted:
            spender.grants.setdefault(step.errand, []).append((now, now + step.wait))
            return
        spender.chance, spender.wait = now + step.wait, step.wait
        if spender.waited_for[-1:] != [slowest]:
            spender.waited_for.append(slowest)
            spender.moved_at = now

    def spend_ended(self, call, passed):
        spender = self._spenders[call]
        self.call_ended(call)
        if passed:
            self._check_use(call, spender)
            self._check_order(call, spender)

    def call_ended(self, call):
        if self._spenders.pop(call, None):
            self._ended_at[call] = self.world.now
            self._sleepers.remove(call)

    def _check_use(self, call, spender):
        if not spender.grants:  # That is for `Rates`.
            return
        now, name = self.world.now, next(iter(call.costs)).name
        copies = next(reversed(spender.grants.values()))
        if all(now < begins - DRIFT * (begins - made) - ROUNDING for made, begins in copies):
            self.history.violation("grant used early", name, f"{call} did not wait for its grant")
        allowed = max(LATE_SHARE * min(each.per for each in call.costs), LATE_LEAST)
        trips = (len(call.costs) + 1) * ROUND_TRIP
        allowed = allowed * 2 ** (len(spender.grants) - 1) + trips
        if (late := now - max(begins for _, begins in copies)) > allowed * (1 + DRIFT):
            text = f"{call} has used its grant after {late:.3f} s, and not {allowed:.3f} s"
            # Each slow reply makes its client's usual round trip half as long again.
            raised = call.process.outages.any(call.began, now) and late <= allowed + 2 * trips
            self.history.judge("grant used late", name, text, {"slow replies in a row": raised})

    def _check_order(self, call, spender):
        if len(call.costs) > 1 or not spender.waited_for:
            return
        for earlier in call.behind:
            if earlier in self._spenders and earlier.costs.keys() == call.costs.keys():
                other = self._spenders[earlier]
                other.overtaken_by = (call, self.world.now < other.chance - ROUND_TRIP)
        if spender.overtaken_by:
            later, sooner = spender.overtaken_by
            when = self._ended_at[later]
            at_once = self.world.now - when <= LONGEST_IDLE
            excuses = {
                "its grant came late, and it asked again": len(spender.grants) > 1,
                "both asked after an outage": call.process.outages.any(when - BACKOFF, when),
                "room for both came between their requests": sooner and at_once,
                "the clock stepped back": self._clock_stepped(call),
                "the other made its last try": when >= later.gives_up_at,
            }
            text = f"{later} returned before {call}"
            self.history.judge("rate order", next(iter(call.costs)).name, text, excuses)

    def _check_room_is_left(self, step):
        """For the first waiter of each client, however heavy. So nobody starves."""
        now = self.world.now
        arrived = step.call.began - DRIFT * (now - step.call.began)
        for call, spender in self._spenders.items():
            over = now >= call.gives_up_at or call.cancelled or call.process.killed_at is not None
            if call is step.call or spender.granted or over:
                continue
            for part in step.parts:
                if part.window not in spender.protected or self._first_since(call) > arrived:
                    continue
                quota = self._quotas.of(step.server, part.name)
                out = quota.out(part.window, now + step.wait + ROUNDING)
                if out + call.costs[part.window] > part.limit:
                    text = f"{step.call} has left no room in {part.window} for {call}"
                    self.history.judge("overtaken", part.name, text, self._why_overtaken(call))

    def _first_since(self, call):
        """Since when it has had the time to take its place, as the first of its client's."""
        ahead = (each for each in call.behind if each.costs.keys() & call.costs.keys())
        gone = [self._ended_at.get(each, self.world.now) for each in ahead]
        return max([self._spenders[call].moved_at, *gone]) + 3 * ROUND_TRIP

    def _why_overtaken(self, call):
        now, process = self.world.now, call.process
        return {
            "outage": process.outages.any(now - PLACE_LASTS, now),
            "client closed": process in self.truth.closed,
            "the clock stepped back": self._clock_stepped(call),
            "waiter found a restart late": found_restart_late(self.truth, process, now),
        }

    def _clock_stepped(self, call):
        """Tickets go by the server's clock, so a later caller may then get an earlier one."""
        return any(at >= call.began for at, _ in self.truth.clock_steps)

    def _places_ahead(self, call, window, quota, at):
        return quota.set_aside(window, at, call, self._spenders[call].ticket)

    def _could_pass(self, call):
        now = self.world.now
        for window, permits in call.costs.items():
            quota = self._quotas.of(self.truth.servers[0], window.name)
            *_, late = self._quotas.lateness(quota, window).values()
            places = self._places_ahead(call, window, quota, now)
            ahead = {each.call: each.permits for each in places}
            ahead |= {e: e.costs.get(window, 0) for e in call.behind if e in self._spenders}
            room = window.limit - permits - sum(ahead.values())
            if quota.paused(now, late) or quota.out(window, now, late) > room:
                return False
        return True

    def _why_idle(self, call, over):
        """The server wakes only the first waiter of a window, and nobody when a place lapses."""
        now, ahead = self.world.now, []
        since = now - over - LONGEST_IDLE - LOOK_EVERY
        for window in call.costs:
            quota = self._quotas.of(self.truth.servers[0], window.name)
            at = min(since - LOOK_EVERY, now - HEARTBEAT)  # It may not have asked since then.
            ahead += [each.call for each in self._places_ahead(call, window, quota, at)]
        troubled = any(each.process.outages.any(since - PLACE_LASTS, now) for each in ahead)
        several = any(len(each.costs) > 1 for each in ahead)
        return {
            "dead or frozen waiter ahead": troubled and over <= HEARTBEAT,
            "waiter ahead needs another limiter too": several and over <= HEARTBEAT,
            "waiter found a restart late": found_restart_late(self.truth, call.process, now),
        }
