"""Fills a name with the claims of thousands of clients, by calling the scripts as they would."""

import itertools

from redlock_py.recipes.latch import CountDown
from redlock_py.stores.native.store import NativeStore

_numbers = itertools.count(1)


def _call(redis, script, key, calls):
    sha, pipeline = redis.script_load(script.body), redis.pipeline(transaction=False)
    for arguments in calls:
        pipeline.evalsha(sha, 1, key, *arguments)
    return pipeline.execute()


def arrive(redis, name, count, kind="r", ttl=600, tickets=None, alive=True, pin=""):
    """They enter, or else queue. With `tickets` they are waiters that come back for their places.

    Those that are not `alive` look like clients that have been killed.
    """
    heartbeat, client = "pncrowd" if alive else "pycrowd", f"crowd{next(_numbers)}"
    calls = (
        (f"{client}{n % 50}:{n}", f"{kind} 1 1 {n} host owner", int(ttl * 1e6), 1, ticket)
        for n, ticket in enumerate(tickets or [0] * count)
    )
    calls = ((*each, "-", heartbeat, 0, pin) for each in calls)
    return _call(redis, NativeStore.ACQUIRE, f"redlock:{{{name}}}", calls)


def count_down(redis, name, count, ids, ttl=600):
    terms, micros = f"d 1 {count} 1 host owner", int(ttl * 1e6)
    calls = ((f"crowd:{n}", terms, micros, n, f"=crowd.{n}", "", "") for n in ids)
    _call(redis, CountDown.SCRIPT, f"redlock:{{{name}}}:latch", calls)


def leave_tombstones(redis, key, count):
    """As a crowd does whose holds have just been forced."""
    ends = (redis.time()[0] + 50) * 1_000_000
    redis.hset(key, mapping={f"~gone:{n}": f"x {ends} 1" for n in range(count)})


def grow_old(redis, key, seconds):
    """As if so much time had passed for the leases and tombstones in a hash, and its sweep."""
    older = {}
    for field, value in redis.hgetall(key).items():
        words = value.split(b" ")
        at = 7 if field == b"state" else 1 if words[0] in (b"h", b"o", b"x") else None
        if at is not None and at < len(words):
            words[at] = b"%d" % (int(words[at]) - seconds * 1_000_000)
            older[field] = b" ".join(words)
    redis.hset(key, mapping=older | {"tidy": 1})
