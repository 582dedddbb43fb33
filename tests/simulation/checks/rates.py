"""What a server does with each step of a rate limiter, and what stands of each call in the end."""

import itertools
from collections import Counter, defaultdict

from redlock_py.stores.limiter.steps import Result
from tests.simulation import journal
from tests.simulation.batches import GRANTED, PLACED
from tests.simulation.calls import RATES
from tests.simulation.checks.base import Check
from tests.simulation.checks.quotas import ROUNDING, Event, Quotas

ACTS = ("grant", "extra", "refund", "pause", "clear")


class Rates(Check):
    """It also writes the model, so each step is checked against those before it."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._quotas = Quotas(self.world, self.truth)
        self._numbers = itertools.count()
        self._by_errand = defaultdict(list)  # The name and the fact of each event, on any server.
        self._by_call = defaultdict(list)
        self._owed = {}  # By call: for each window, the sums of permits that may stand.
        self._paused = {}  # By call: the name, and for how long.
        self._repeated = set()  # The calls that `_check_once` has judged.
        self._misled = {}  # By call: the excuses.
        self._refused = {}  # The calls that are waiting after a refusal.

    def rate_step(self, step):
        acts = step.status == GRANTED or step.verb not in ("take", "look")
        self._check_once(step, acts)
        if step.verb == "take":
            (self._check_grant if acts else self._check_refusal)(step)
            if not acts and step.call.waits:
                self._refused[step.call] = None
        for part in step.parts:
            if step.ticket is not None:
                self._record_place(step, part)
            if acts:
                self._record_act(step, part)

    # The model's input.

    def _record(self, step, part, kind, **fields):
        fact = next(self._numbers)
        event = Event(kind, self.world.now, step.errand, step.call, **fields)
        journal.write(step.server, part.name, fact, event)
        if kind in ACTS:
            self.truth.wrote(step.server, (part.name, fact))
            self._by_errand[step.errand].append((part.name, fact))
            self._by_call[step.call].append((part.name, fact))

    def _record_place(self, step, part):
        slowest = step.verb == "take" and part is max(step.parts, key=lambda each: each.delay)
        placed = step.status == PLACED and (slowest or (part.keeps_place and step.wait <= part.per))
        # One that leaves does not say the limit.
        window = next(each for each in step.call.costs if each[:2] == part.window[:2])
        place = {"ends": self.world.now + step.lasts, "ticket": step.ticket}
        self._record(step, part, "place", window=window, permits=part.amount * placed, **place)

    def _record_act(self, step, part):
        begins = self.world.now + step.wait
        spent = {"window": part.window, "permits": part.amount}
        span = {"begins": begins, "ends": begins + part.per}
        if step.verb == "take":
            self._record(step, part, "grant", stamp=part.stamp, **spent, **span)
        elif step.verb != "settle":
            self._record(step, part, step.verb, ends=begins + part.amount / 1e6)
        elif part.amount > 0:
            self._record(step, part, "extra", **spent, **span)
        else:
            known = _known(step.server, self._by_call[step.call])
            unmatched = not any(e.kind == "grant" and e.stamp == part.stamp for e in known)
            self._record(step, part, "refund", stamp=part.stamp, unmatched=unmatched, **spent)

    # Each step.

    def _check_once(self, step, acts):
        """It must not have acted before, or act when its caller has had another answer."""
        before = _known(step.server, self._by_errand[step.errand])
        if not before and not (acts and isinstance(step.errand.outcome, Result)):
            return
        if step.server in self.truth.servers:
            since, process = step.sender.since, step.sender.process
            evictions = (
                self.truth.evictions.get((e, step.first_name), -1) for e in self.world.servers
            )
            excuses = self.truth.why_misled(process, since) | {
                "it outlived the server's data": not before and self.truth.went_back(since),
                "the idle key was evicted": max(evictions) >= since,
            }
            text = f"the {step.verb} of {step.call or process} was applied again"
            self.history.judge("acted twice", step.first_name, text, excuses)
            self._repeated.add(step.call)

    def _check_grant(self, step):
        begins = self.world.now + step.wait
        if step.wait > step.lead + ROUNDING:
            text = f"{step.call} was granted {step.wait:g} s ahead"
            self.history.violation("rate exceeded", step.first_name, text)
        for part in step.parts:
            quota = self._quotas.of(step.server, part.name)
            if quota.paused(begins + ROUNDING):
                self.history.violation("granted in a pause", part.name, f"{step.call} was")
            out = quota.out(part.window, begins + ROUNDING)
            if (excess := out + part.amount - part.limit) > 0:
                unmatched = quota.unmatched_refunds(part.window, self.world.now - 2 * part.per)
                forgot = bool(self.truth.rollbacks)
                excuses = {"a forgotten grant was given back": forgot and excess <= unmatched}
                text = f"{step.call} got {part.amount} after {out} of {part.window}"
                self.history.judge("rate exceeded", part.name, text, excuses)

    def _check_refusal(self, step):
        at, excuses = self.world.now + step.lead - ROUNDING, defaultdict(bool)
        for part in step.parts:
            quota = self._quotas.of(step.server, part.name)
            room = part.limit - part.amount - self._set_aside(step, part, quota)
            if quota.paused(at) or quota.out(part.window, at) > room:
                return
            for why, late in self._quotas.lateness(quota, part.window).items():
                excuses[why] |= quota.paused(at, late) or quota.out(part.window, at, late) > room
        text = f"{step.call} was refused {step.parts}"
        self.history.judge("needless refusal", step.first_name, text, excuses)

    def _set_aside(self, step, part, quota):
        call, ticket = step.call, None if step.is_new else step.ticket
        places = quota.set_aside(part.window, self.world.now, call, ticket)
        own = sum(each.permits for each in places if each.call.process is call.process)
        # One that began later is ahead too, if it reached the server first.
        refused = (each for each in self._refused if each.process is call.process)
        earlier = [*call.behind, *(each for each in refused if each is not call)]
        could_sleep = any(part.window in each.costs for each in earlier)
        return sum(each.permits for each in places) + max(part.asleep * could_sleep - own, 0)

    # Each call.

    def spend_ended(self, call, passed):
        self._refused.pop(call, None)
        self._owed[call] = {window: {cost * passed} for window, cost in call.costs.items()}

    def settle_began(self, call, costs):
        for window, cost in costs.items():
            self._owed[call][window].add(cost)

    def settle_ended(self, call, costs):
        self._owed[call] |= {window: {cost} for window, cost in costs.items()}

    def pause_ended(self, call, name, seconds):
        self._paused[call] = (name, seconds)

    def call_ended(self, call):
        self._refused.pop(call, None)
        if call in self._owed or call in self._paused:
            self._misled[call] = self.truth.why_misled(call.process, call.began)

    def finished(self):
        for call, owed in self._owed.items():
            events, standing = _known(self.truth.servers[0], self._by_call[call]), Counter()
            for event in events:
                standing[event.window] += event.permits
            if any(standing[window] not in sums for window, sums in owed.items()):
                text = f"{call} should have spent {owed}, and the primary has {dict(standing)}"
                self._judge_call("wrong cost", call, text)
        for call, (name, seconds) in self._paused.items():
            events = _known(self.truth.servers[0], self._by_call[call])
            if not any(abs(each.ends - each.made - seconds) < ROUNDING for each in events):
                self._judge_call("lost pause", call, f"{call} has not paused {name}")

    def _judge_call(self, kind, call, text):
        excuses = self.truth.why_forgotten(*self._by_call[call]) | self._misled.get(call, {})
        excuses["a step was applied twice"] = call in self._repeated
        self.history.judge(kind, next(iter(call.costs), RATES)[0], text, excuses)


def _known(server, facts):
    """The events that a server has of these."""
    found = (journal.read(server, name).get(fact) for name, fact in facts)
    return [each for each in found if each]
