"""The rate limiter's Lua, on a clock of the test's own, compared with a plain list of grants."""

import itertools
import random
from dataclasses import dataclass

import fakeredis
import pytest

from redlock_py import Client
from redlock_py.stores.limiter.steps import Part, Step, Waiter, Window, decode, encode
from redlock_py.stores.limiter.store import APPLY
from tests.support.mutation import mutated

SECOND = 10**6
BEGINNING = 1_800_000_000 * SECOND
KEY, TWIN = b"redlock:{x}:rate", b"redlock:{y}:rate"


def replaced(source, old, new):
    assert source.count(old) == 1
    return source.replace(old, new)


@pytest.fixture(params=["redis", "fakeredis"])
def name(request):
    real = request.param == "redis"
    return Name(request.getfixturevalue("server").redis if real else fakeredis.FakeRedis())


class Name:
    """Each batch runs on two keys, with the fast path and without, and both must agree."""

    def __init__(self, redis):
        self.redis, self.now, self._numbers = redis, 0, itertools.count(1)
        source = replaced(APPLY.source, "call('TIME')", "call('HMGET', 'clock', 's', 'us')")
        general = mutated(source, fast_take="do break end")
        assert general != source
        self._shas = {KEY: redis.script_load(source), TWIN: redis.script_load(general)}

    def apply(self, *steps):
        seconds, micros = divmod(BEGINNING + self.now, SECOND)
        self.redis.hset("clock", mapping={"s": seconds, "us": micros})
        keys, words = encode(steps)
        arguments = ("client", next(self._numbers), "p", "", *words)
        with self.redis.pipeline(transaction=False) as pipeline:
            for key, sha in self._shas.items():
                pipeline.evalsha(sha, 1, key, *arguments).hgetall(key)
            reply, fields, twins_reply, twins_fields = pipeline.execute()
        assert reply == twins_reply
        assert not any(value for _, value in fields.items() ^ twins_fields.items())
        return decode(steps, keys, reply, 0)

    def do(self, verb, per, limit, *numbers):
        (result,) = self.apply(Step(verb, [Part(Window(KEY, per), limit, (*numbers, 0, 0)[:3])]))
        return result

    def size(self):
        return sum(len(k) + len(v) for k, v in self.redis.hgetall(KEY).items())


@dataclass
class Grant:
    at: int
    permits: int
    slack: int  # How late it may come back.


class Model:
    """One window."""

    def __init__(self, per, limit):
        self.per, self.limit, self.grants = per, limit, []

    def add(self, now, permits):
        self.grants = [each for each in self.grants if each.at + self.per + each.slack > now]
        self.grants.append(grant := Grant(now, permits, 0))
        if len(self.grants) > 100:
            for each in self.grants:
                each.slack = self.per // 100
        return grant

    def back_at(self, late):
        return sorted((g.at + self.per + g.slack * late, g.permits) for g in self.grants)

    def remaining(self, now, late):
        return self.limit - sum(permits for at, permits in self.back_at(late) if at > now)

    def chance(self, now, permits, late):
        left = self.remaining(now, late)
        for at, back in self.back_at(late):
            if left < permits and at > now:
                left += back
                if left >= permits:
                    return at
        return now


@pytest.mark.parametrize(
    ("name", "seed"), [*(("redis", n) for n in range(4)), ("fakeredis", 4)], indirect=["name"]
)
def test_windows_agree_with_a_list_of_grants(name, seed):
    dice, paused_until, unsettled, seen = random.Random(seed), 0, [], set()
    unit = dice.choice((1, 10**9))
    models = [Model(SECOND, 12 * unit), Model(4 * SECOND, 500 * unit)]
    name.do(b"pause", SECOND, 1, 0)
    for _ in range(900):
        busy = name.now // (3 * SECOND) % 2 == 0
        name.now += dice.choice((0, 1, dice.randrange(25_000 if busy else 400_000)))
        now, action = name.now, dice.random()
        if action < 0.004:
            name.do(b"pause", SECOND, 1, length := dice.randrange(SECOND))
            paused_until = max(paused_until, now + length)
        elif action < 0.15 and unsettled:
            model, grant, stamp = unsettled.pop(dice.randrange(len(unsettled)))
            if change := dice.randint(-grant.permits, grant.permits):
                name.do(b"settle", model.per, model.limit, change, *stamp)
            if change > 0:
                model.add(now, change)
            elif grant.at + model.per > now:
                grant.permits += change
        else:
            chosen = dice.choice((models, models[:1], *[models[1:]] * 6))
            costs = [dice.choice((1, 1, 2, 9)) * unit for _ in chosen]
            pairs = list(zip(chosen, costs, strict=True))
            parts = [Part(Window(KEY, m.per), m.limit, (cost, 0, 0)) for m, cost in pairs]
            (result,) = name.apply(Step(b"take", parts))
            soonest, latest = (
                max(paused_until, *(m.chance(now, cost, late) for m, cost in pairs))
                for late in (0, 1)
            )
            assert soonest <= now + round(result.wait * SECOND) <= latest
            assert result.granted == (result.wait == 0)
            for (model, cost), found in zip(pairs, result.found, strict=True):
                if result.granted:
                    unsettled.append((model, model.add(now, cost), found.stamp))
                least, most = (max(model.remaining(now, late), 0) for late in (1, 0))
                assert least <= found.remaining <= most
            seen.add((result.granted, any(each.slack for each in chosen[-1].grants)))
    assert len(seen) == 4  # Grants and refusals, in exact windows and in merged ones.


@pytest.mark.parametrize("name", ["redis"], indirect=True)
def test_a_window_is_small_however_its_grants_are_spread(name):
    per, most = 30 * 86_400 * SECOND, 0
    for gap in [1] * 100 + [per // 300] * 700:
        name.now += gap
        assert name.do(b"take", per, 10**12, 2 * 10**9).granted
        most = max(most, name.size())
    assert most < 5500


def test_the_receipts_of_clients_that_have_gone_and_windows_that_have_ended_are_swept(name):
    name.do(b"take", 3600 * SECOND, 9, 1)
    name.do(b"take", SECOND, 9, 1)
    for key in (KEY, TWIN):
        name.redis.hset(key, mapping={f"@gone{n}": "1 1000 0 0" for n in range(20)})
    name.now += 60 * SECOND
    name.do(b"take", 3600 * SECOND, 9, 1)
    assert sorted(name.redis.hkeys(KEY)) == [b"3600000000", b"3600000000:log", b"@client", b"state"]


def test_a_sweep_goes_on_over_as_many_requests_as_it_takes(server):
    with Client(server.url) as client:
        (limiter := client.rate_limiter("x", 99, 3600)).spend()
        version, id, origin, rest = server.redis.hget(KEY, "state").split(b" ", 3)
        state = b"%b %b %d %b" % (version, id, int(origin) - 60 * SECOND, rest)
        gone = {f"@gone{n}": "1 1000 0 0" for n in range(1000)}
        server.redis.hset(KEY, mapping={"state": state, **gone})
        assert limiter.spend() and server.redis.hlen(KEY) > 800
        assert all(limiter.spend() for _ in range(60)) and server.redis.hlen(KEY) == 4


def test_a_script_leaves_the_steps_that_it_has_no_time_for(name):
    for _ in range(100):
        name.now += 1
        name.do(b"take", SECOND, 100, 1)
    heavy = Step(b"take", [Part(Window(KEY, SECOND), 100, (100, 0, 0))])
    assert 1 <= len(name.apply(*[heavy] * 100)) < 20


def test_only_the_oldest_waiters_have_places(name):
    name.do(b"take", SECOND, 1, 1)

    def has_place(ticket, per=SECOND):
        waiter = Waiter(b"c%d:t1" % ticket, ticket, 0, 2, b"1 host owner")
        (result,) = name.apply(Step(b"take", [Part(Window(KEY, per), 1, (1, 0, 0))], waiter))
        return result.placed

    assert [has_place(ticket) for ticket in range(10, 45)] == [True] * 32 + [False] * 3
    assert has_place(5) and has_place(40) and not has_place(41)

    name.do(b"pause", SECOND, 1, SECOND)
    per_window = [sum(has_place(100 * per + n, per * SECOND) for n in range(20)) for per in (2, 3)]
    assert per_window == [8, 2]
