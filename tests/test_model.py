"""Random requests to the Lua, on a clock of the test's own, compared with a model."""

import itertools
from dataclasses import dataclass

import fakeredis
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from redlock_py.protocols import queue

SECOND = 10**6
ALIVE = 3 * SECOND
KEY = "redlock:{model}"
picks = st.integers(0, 100)


def run_at(server, now, script, *arguments):
    clock = f"{{{now // SECOND}, {now % SECOND}}}"
    return server.eval(script.source.replace("call('TIME')", clock), 1, KEY, *arguments)


@dataclass
class Claim:
    id: str
    kind: str
    permits: int
    limit: int
    ttl: int
    ticket: int = 0
    seq: int = 0
    token: int = 0  # With 0, a claim that is inside has only an offer.
    ends: int = 0

    @property
    def client(self):
        return self.id[0]


class Model:
    """Who may hold: the rules of docs/guide.md, and no mechanism."""

    def __init__(self):
        self.now = 10**15
        self.inside, self.queue, self.alive = [], [], {}

    def fits(self, claim):
        kinds = {each.kind for each in self.inside}
        if claim.kind == "s":
            taken = sum(each.permits for each in self.inside)
            return kinds <= {"s"} and taken + claim.permits <= claim.limit
        return kinds <= {"r"} if claim.kind == "r" else not kinds

    def advance(self):
        self.inside = [each for each in self.inside if each.ends > self.now]
        while self.queue and not any(each.kind in "fw" for each in self.inside):
            head = self.queue[0]
            if self.alive[head.client] > self.now:
                if not self.fits(head):
                    return
                head.ends = self.alive[head.client]
                self.inside.append(head)
            self.queue.pop(0)

    def acquire(self, claim, waits):
        self.inside = [each for each in self.inside if each.ends > self.now]
        if claim.ticket:
            self.alive[claim.client] = self.now + ALIVE
            if claim not in self.inside + self.queue:  # It was skipped, and gets its place back.
                sole = len(self.inside) == 1 and self.inside[0]
                if sole and not sole.token and sole.ticket > claim.ticket:
                    self.queue.append(self.inside.pop())
                self.queue = sorted([*self.queue, claim], key=lambda each: (each.ticket, each.id))
        self.advance()
        if not claim.ticket and not self.queue and self.fits(claim):
            self.inside.append(claim)
        if claim in self.inside:
            claim.ends = self.now + claim.ttl
        elif waits and not claim.ticket:
            self.alive[claim.client] = self.now + ALIVE
            self.queue.append(claim)
        return claim in self.inside

    def holds(self, claim):
        return claim in self.inside and bool(claim.token) and claim.ends > self.now


class Machine(RuleBasedStateMachine):
    def __init__(self, server):
        super().__init__()
        server.flushall()
        self.server, self.model = server, Model()
        self.numbers, self.claims, self.last_token = itertools.count(), [], 0

    def run(self, script, *arguments):
        self.model.now += 1000  # Never twice the same time, and past the pause between sweeps.
        return run_at(self.server, self.model.now, script, *arguments)

    def ask(self, claim, waits):
        claim.seq += 1
        terms = f"{claim.kind} {claim.permits} {claim.limit} 1 host {claim.id}"
        line = f"{claim.ttl} {claim.seq} {claim.ticket} - {'pymodel' * waits}"
        reply = self.run(queue.ACQUIRE, claim.id, terms, line)
        assert isinstance(reply, int) == self.model.acquire(claim, waits)
        if isinstance(reply, int):
            assert reply > self.last_token
            claim.token = self.last_token = reply
        elif waits:
            claim.ticket = reply[0]

    def pick(self, number, held):
        claims = [each for each in self.claims if bool(each.token) == held]
        return claims[number % len(claims)]

    @rule(
        client=st.sampled_from("abc"),
        terms=st.sampled_from(["f11", "w11", "r11", "r11", "s12", "s13", "s23"]),
        ttl=st.sampled_from([0.7, 2.3, 90.1]),
        waits=st.sampled_from([True, True, True, False]),
    )
    def arrive(self, client, terms, ttl, waits):
        name = f"{client}:{next(self.numbers):03}"
        claim = Claim(name, terms[0], int(terms[1]), int(terms[2]), int(ttl * SECOND) + 500)
        self.ask(claim, waits)
        if waits or claim.token:
            self.claims.append(claim)

    @precondition(lambda self: any(not each.token for each in self.claims))
    @rule(number=picks)
    def check_in(self, number):
        self.ask(self.pick(number, held=False), True)

    @precondition(lambda self: self.claims)
    @rule(number=picks, doubt=st.sampled_from([0, 0, 0, 1]))
    def release_or_give_up(self, number, doubt):
        claim, model = self.claims.pop(number % len(self.claims)), self.model
        reply = self.run(queue.RELEASE, claim.id, claim.token, doubt)
        assert reply == 1 or not model.holds(claim)
        model.inside = [each for each in model.inside if each is not claim]
        model.queue = [each for each in model.queue if each is not claim]
        model.advance()

    @precondition(lambda self: any(each.token for each in self.claims))
    @rule(number=picks)
    def renew(self, number):
        claim = self.pick(number, held=True)
        claim.seq += 1
        entry = f"{claim.id} {claim.token} {claim.ttl} {claim.seq} 1 0"
        (stands,) = self.run(queue.QueueStore.RENEW, entry)
        assert stands == self.model.holds(claim)
        if stands:
            claim.ends = self.model.now + claim.ttl

    @rule(seconds=st.sampled_from([0.3, 1.1, 3.2, 60]))
    def time_passes(self, seconds):
        self.model.now += int(seconds * SECOND)

    @invariant()
    def the_server_shows_what_the_model_has(self):
        holders, waiters = self.run(queue.INSPECT)
        model = self.model
        inside = [each for each in model.inside if each.ends > model.now]
        waiting = [each for each in model.queue if model.alive[each.client] > model.now]
        waiting += [each for each in inside if not each.token]
        assert {each[1] for each in holders} == {each.token for each in inside if each.token}
        assert sorted(each[1] for each in waiters) == sorted(each.ticket for each in waiting)


class Turns:
    """Plain locks, by claim id, with a request every 100 µs."""

    def __init__(self, server):
        self.server, self.now, self.tickets, self.tokens = server, 10**15, {}, {}

    def run(self, script, *arguments):
        self.now += 100
        return run_at(self.server, self.now, script, *arguments)

    def takes(self, claim, kind="l", waits=True):
        line = f"{30 * SECOND} 1 {self.tickets.get(claim, 0)} - {'pnnobody' * waits}"
        reply = self.run(queue.ACQUIRE, claim, f"{kind} 1 1 1 host owner", line)
        if isinstance(reply, list):
            self.tickets[claim] = reply[0]
        self.tokens[claim] = reply
        return isinstance(reply, int)

    def release(self, claim):
        assert self.run(queue.RELEASE, claim, self.tokens[claim], 0) == 1

    def hands(self, claim, heir, run_began):
        line = f"0 {heir} {30 * SECOND} {run_began}"
        self.tokens[heir] = self.run(queue.RELEASE, claim, self.tokens[claim], line)
        return self.tokens[heir] > self.tokens[claim]

    def begin_turn_of_a(self, next_kind="l"):
        assert self.takes("z:1") and not self.takes("a:1") and not self.takes("b:1", next_kind)
        self.release("z:1")
        assert self.takes("a:1")


@pytest.fixture
def turns(server):
    return Turns(server.redis)


def test_a_client_that_comes_straight_back_keeps_the_lock_for_5_ms_at_most(turns):
    turns.begin_turn_of_a()
    began, number = turns.now, 1
    while True:
        turns.release(f"a:{number}")
        assert number == 1 or turns.now > began + 5000 or not turns.takes("b:1")
        number += 1
        if not turns.takes(f"a:{number}"):
            break
    assert 4000 < turns.now - began < 6000 and turns.takes("b:1")


def test_a_turn_that_is_not_used_leaves_the_lock_to_the_next(turns):
    turns.begin_turn_of_a()
    turns.release("a:1")
    assert turns.takes("b:1") and not turns.takes("a:2")


def test_a_long_hold_has_no_turn(turns):
    turns.begin_turn_of_a()
    turns.now += 1000
    turns.release("a:1")
    assert not turns.takes("a:2")


def test_a_turn_does_not_pass_a_fair_waiter(turns):
    turns.begin_turn_of_a(next_kind="f")
    turns.release("a:1")
    assert not turns.takes("a:2")


def test_a_try_is_not_refused_for_a_lock_that_is_only_being_kept(turns):
    turns.begin_turn_of_a()
    turns.release("a:1")
    assert turns.takes("a:2")
    turns.release("a:2")
    assert not turns.takes("c:1") and turns.takes("d:1", waits=False)


@pytest.mark.parametrize(
    ("head", "heir", "hold", "passes"),
    [("l", "l", 1000, True), ("l", "l", 25_000, False), ("f", "l", 0, False), ("l", "f", 0, False)],
)
def test_a_local_waiter_passes_the_head_only_in_a_short_run_of_plain_locks(
    turns, head, heir, hold, passes
):
    assert turns.takes("z:1")
    assert not (turns.takes("a:1") or turns.takes("b:1", head) or turns.takes("a:2", heir))
    turns.release("z:1")
    assert turns.takes("a:1")
    turns.now += hold
    assert turns.hands("a:1", "a:2", run_began := turns.tokens["a:1"]) == passes
    if passes:  # But one who came during the run does not.
        assert not turns.takes("a:3") and not turns.hands("a:2", "a:3", run_began)
    assert turns.takes("b:1", head)


def test_a_token_from_the_future_starts_no_endless_run(turns):
    assert turns.takes("a:1") and not (turns.takes("b:1") or turns.takes("a:2"))
    assert not turns.hands("a:1", "a:2", turns.now + 60 * SECOND)


@pytest.mark.parametrize(("backend", "examples"), [("redis", 150), ("fakeredis", 20)])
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
        run_state_machine_as_test(lambda: Machine(server), settings=seeded)
