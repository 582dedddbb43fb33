"""Random requests to the Lua, on a clock of the test's own, compared with a model.

Each runs twice, with the fast paths and without, and both must agree.
"""

import functools
import itertools
from dataclasses import dataclass

import fakeredis
import pytest
import redis
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from redlock_py.stores.native.admin import INSPECT
from redlock_py.stores.native.store import NativeStore
from redlock_py.transport.request import Script
from tests.support.mutation import mutated

SECOND = 10**6
ALIVE = 3 * SECOND
picks = st.integers(0, 100)
pauses = st.sampled_from([100, 100, 1000])  # Before a request: within a barging window, or not.
ACQUIRE, RELEASE, HEARTBEAT = NativeStore.ACQUIRE, NativeStore.RELEASE, NativeStore.HEARTBEAT
NO_FAST_PATHS = {
    "fast_acquire": "and false",
    "fast_release": "and false then",
    "fast_heartbeat": "local delay = false",
}


@functools.cache
def on_our_clock(script, fast):
    source = script.source.replace("call('TIME')", "call('HMGET', 'clock', 'seconds', 'micros')")
    if not fast and script in (ACQUIRE, RELEASE, HEARTBEAT):
        general = mutated(source, **NO_FAST_PATHS)
        assert general != source
        source = general
    return Script(source)


def run_both(server, now, script, *arguments):
    """With the fast paths and without, each on a key of its own."""
    server.hset("clock", mapping={"seconds": now // SECOND, "micros": now % SECOND})
    for fast in (True, False):
        variant, key = on_our_clock(script, fast), f"redlock:{{model{fast}}}"
        try:
            yield server.evalsha(variant.sha, 1, key, *arguments)
        except redis.exceptions.NoScriptError:
            yield server.eval(variant.body, 1, key, *arguments)


@dataclass
class Claim:
    id: str
    kind: str
    permits: int
    limit: int
    ttl: int
    takes_grant: bool = False  # What its requests say.
    ticket: int = 0
    seq: int = 0
    token: int = 0  # With 0, a claim that is inside has only an offer.
    marked: bool = False  # The server has it down as taking a provisional hold.
    provisional: bool = False  # It has one, and does not know its token yet.
    since: int = 0
    ends: int = 0

    @property
    def client(self):
        return self.id[0]


@dataclass
class Window:
    client: str
    ends: int
    used: bool = False


class Model:
    """Who may hold: the rules of docs/guide.md, and no mechanism."""

    def __init__(self, grants_provisionally):
        self.grants_provisionally = grants_provisionally
        self.now = 10**15
        self.inside, self.queue, self.alive, self.window = [], [], {}, None

    @property
    def barging(self):
        return bool(self.window and self.window.used)

    def expire(self):
        self.inside = [each for each in self.inside if each.ends > self.now]
        self.window = self.window if self.window and self.now < self.window.ends else None

    def fits(self, claim):
        kinds = {each.kind for each in self.inside}
        if claim.kind == "s":
            taken = sum(each.permits for each in self.inside)
            return kinds <= {"s"} and taken + claim.permits <= claim.limit
        return kinds <= {"r"} if claim.kind == "r" else not kinds

    def advance(self, caller, provisionally=True):
        while (
            self.queue and not any(each.kind in "lfw" for each in self.inside) and not self.barging
        ):
            head = self.queue[0]
            if self.alive[head.client] > self.now:
                if not self.fits(head):
                    return
                head.ends = self.alive[head.client]
                provisionally = provisionally and self.grants_provisionally
                head.provisional = provisionally and head.marked and head is not caller
                head.since = self.now
                self.inside.append(head)
            self.queue.pop(0)

    def requeue(self, *claims):
        for claim in claims:
            claim.marked = claim.provisional = False
        self.queue = sorted([*self.queue, *claims], key=lambda each: (each.ticket, each.id))

    def sole_offer(self):
        only = len(self.inside) == 1 and self.inside[0]
        return only and not only.token and not only.provisional and only

    def barges(self, claim, waits):
        window, offer = self.window, self.sole_offer()
        if not window or claim.kind != "l":
            return False
        if window.client == claim.client and not window.used and offer and offer.kind == "l":
            self.requeue(self.inside.pop())
            window.used, window.ends = True, self.now + min(5000, 32_000 // len(self.queue))
        return window.used and (window.client == claim.client or not waits) and self.fits(claim)

    def close_window_if_nobody_waits(self):
        if self.window and not self.queue:
            self.window.used = False

    def acquire(self, claim, waits):
        self.expire()
        if claim.ticket:
            self.alive[claim.client] = self.now + ALIVE
            if claim not in self.inside + self.queue:  # It was skipped, and gets its place back.
                if (offer := self.sole_offer()) and offer.ticket > claim.ticket:
                    self.requeue(self.inside.pop())
                self.requeue(claim)
        self.advance(claim)
        if claim in self.inside and claim.provisional:
            claim.ends = max(claim.ends, self.now + claim.ttl)
            self.close_window_if_nobody_waits()
            return True
        if claim in self.inside:  # It has waited.
            self.window = Window(claim.client, self.now + 900) if claim.kind == "l" else None
        elif not claim.ticket and (
            (not self.queue and self.fits(claim)) or self.barges(claim, waits)
        ):
            self.inside.append(claim)
        if claim in self.inside:
            claim.since, claim.ends = self.now, self.now + claim.ttl
        elif waits and not claim.ticket:
            self.alive[claim.client] = self.now + ALIVE
            self.queue.append(claim)
        claim.marked = claim.takes_grant
        self.close_window_if_nobody_waits()
        return claim in self.inside

    def heartbeat(self, claim):
        """Whether it is in the queue afterwards."""
        self.expire()
        if claim in self.queue:
            self.alive[claim.client] = self.now + ALIVE
            self.advance(claim)
            self.close_window_if_nobody_waits()
        return claim in self.queue

    def release(self, claim, successor):
        """Whether it hands the lock off to the successor."""
        self.expire()
        held = self.holds(claim)
        self.inside = [each for each in self.inside if each is not claim]
        self.queue = [each for each in self.queue if each is not claim]
        handed = held and successor in self.queue[:1] and self.alive[claim.client] > self.now
        handed = handed and self.fits(successor) and not self.barging
        if handed:
            self.queue.remove(successor)
            self.inside.append(successor)
            successor.ends, self.window = self.now + successor.ttl, None
            successor.since = self.now
        brief = held and claim.kind == "l" and self.now < claim.since + 900
        self.advance(claim, provisionally=not brief)
        self.close_window_if_nobody_waits()
        return handed

    def holds(self, claim):
        return claim in self.inside and bool(claim.token) and claim.ends > self.now


class Machine(RuleBasedStateMachine):
    def __init__(self, server, real):
        super().__init__()
        server.flushall()
        self.server, self.model = server, Model(grants_provisionally=real)
        self.numbers, self.claims, self.last_token = itertools.count(), [], 0

    def run(self, script, *arguments, pause=1000, same=True):
        self.model.now += pause
        fast, general = run_both(self.server, self.model.now, script, *arguments)
        if script is INSPECT:
            fast, general = sorted(fast), sorted(general)
        assert fast == general or not same
        return general

    def ask(self, claim, waits, pause):
        claim.seq += 1
        terms = f"{claim.kind} {claim.permits} {claim.limit} 1 host {claim.id}"
        numbers = (claim.ttl, claim.seq, claim.ticket)
        tag, number, *_ = self.run(
            ACQUIRE,
            claim.id,
            terms,
            *numbers,
            "-",
            "pymodel" * waits,
            int(claim.takes_grant),
            pause=pause,
        )
        assert (tag == b"granted") == self.model.acquire(claim, waits)
        if tag == b"granted":
            self.note_token(claim, number)
        elif waits:
            claim.ticket = number

    def note_token(self, claim, token):
        assert claim.provisional or token > self.last_token  # Else it was granted earlier.
        claim.token, claim.provisional, self.last_token = token, False, max(token, self.last_token)

    def pick(self, number, held):
        claims = [each for each in self.claims if bool(each.token) == held]
        return claims[number % len(claims)]

    @rule(
        client=st.sampled_from("abc"),
        terms=st.sampled_from(["l11"] * 6 + ["f11", "w11", "r11", "r11", "s12", "s13", "s23"]),
        ttl=st.sampled_from([0.7, 2.3, 4.1, 90.1]),
        waits=st.sampled_from([True, True, True, False]),
        pause=pauses,
    )
    def arrive(self, client, terms, ttl, waits, pause):
        name = f"{client}:{next(self.numbers):03}"
        claim = Claim(name, terms[0], int(terms[1]), int(terms[2]), int(ttl * SECOND) + 500)
        claim.takes_grant = ttl > 3
        self.ask(claim, waits, pause)
        if waits or claim.token:
            self.claims.append(claim)

    @precondition(lambda self: any(not each.token for each in self.claims))
    @rule(number=picks)
    def ask_again(self, number):
        self.ask(self.pick(number, held=False), True, 1000)

    @precondition(lambda self: any(not each.token for each in self.claims))
    @rule(number=picks)
    def heartbeat(self, number):
        claim = self.pick(number, held=False)
        _, _, *asks = self.run(HEARTBEAT, "pymodel", claim.id)
        assert self.model.heartbeat(claim) or asks == [1, 0]

    @precondition(lambda self: self.claims)
    @rule(number=picks, doubt=st.sampled_from([0, 0, 1]), hands=st.booleans(), pause=pauses)
    def release_or_give_up(self, number, doubt, hands, pause):
        self.release(self.claims[number % len(self.claims)], doubt, hands, pause)

    def release(self, claim, doubt, hands, pause):
        self.claims.remove(claim)
        own = [each for each in self.claims if each.client == claim.client and not each.token]
        successor = own[0] if own and hands and claim.token else None
        words = (successor.id, successor.ttl) if successor else ()
        held = self.model.holds(claim) and claim.ends > self.model.now + pause
        # The fast path does not read the clock, and so also releases a lease that has run out.
        same = held or not claim.token
        reply = self.run(
            RELEASE, claim.id, claim.token, "=r", doubt, 0, *words, pause=pause, same=same
        )
        if self.model.release(claim, successor):
            assert reply[0] == b"handed off"
            self.note_token(successor, reply[1])
        else:
            assert (reply == [b"released"]) == held
        if doubt:  # An earlier copy, sent before the doubt arose, arrives late.
            self.run(RELEASE, claim.id, claim.token, "=r", 0, 0, same=same)
            self.model.release(claim, None)

    @precondition(lambda self: not self.model.inside)
    @rule(terms=st.sampled_from(["r11", "s13"]), doubt=st.sampled_from([0, 1]))
    def two_share_and_the_newer_leaves(self, terms, doubt):
        for client in "ab":
            self.arrive(client, terms, 2.3, True, 100)
        self.release(self.claims[-1], doubt, False, 100)

    @precondition(lambda self: any(not each.token for each in self.model.inside))
    @rule(terms=st.sampled_from(["l11", "l11", "f11"]), rounds=st.integers(1, 3))
    def take_an_offer_and_come_straight_back(self, terms, rounds):
        claim = next(each for each in self.model.inside if not each.token)
        self.ask(claim, True, 100)
        for _ in range(rounds):
            if claim.token:
                self.release(claim, 0, False, 100)
                self.arrive(claim.client, terms, 2.3, True, 100)
                claim = self.claims[-1]

    @precondition(lambda self: any(each.token for each in self.claims))
    @rule(number=picks)
    def renew(self, number):
        claim = self.pick(number, held=True)
        claim.seq += 1
        (reply,) = self.run(NativeStore.RENEW, claim.id, claim.token, claim.ttl, claim.seq, 1, 0)
        stands = reply == b"renewed"
        assert stands == self.model.holds(claim)
        if stands:
            claim.ends = max(claim.ends, self.model.now + claim.ttl)

    @rule(seconds=st.sampled_from([0.3, 1.1, 3.2, 60]))
    def time_passes(self, seconds):
        self.model.now += int(seconds * SECOND)

    @invariant()
    def the_server_shows_what_the_model_has(self):
        found = self.run(INSPECT, pause=0)
        holders, waiters = ([e[1:] for e in found if e[0] == tag] for tag in (b"holder", b"waiter"))
        model = self.model
        inside = [each for each in model.inside if each.ends > model.now]
        waiting = [each for each in model.queue if model.alive[each.client] > model.now]
        waiting += [each for each in inside if not each.token and not each.provisional]
        assert {each[0].split()[-1].decode() for each in holders} == {
            each.id for each in inside if each.token or each.provisional
        }
        assert {each[1] for each in holders} >= {each.token for each in inside if each.token}
        assert sorted(each[1] for each in waiters) == sorted(each.ticket for each in waiting)


@pytest.mark.parametrize(("backend", "examples"), [("redis", 120), ("fakeredis", 10)])
@pytest.mark.slow
def test_the_lua_admits_exactly_whom_the_model_does(request, backend, examples):
    real = backend == "redis"
    server = request.getfixturevalue("server").redis if real else fakeredis.FakeRedis()
    seeded = settings(
        max_examples=examples,
        stateful_step_count=50,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with server.pubsub() as inbox:  # So that the waiters count as listening.
        inbox.subscribe("model")
        assert inbox.get_message(timeout=15)
        run_state_machine_as_test(lambda: Machine(server, real), settings=seeded)
