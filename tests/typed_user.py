"""A user's code. .ci/check_install runs mypy --strict on it, against the installed wheel."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, assert_type

import redis.asyncio

import redlock_py
import redlock_py.asyncio


def with_threads(client: redlock_py.Client, quorum: redlock_py.Redlock) -> None:
    @client.synchronized("order:{number}", timeout=timedelta(seconds=3), fair=True)
    def lines(number: int) -> Iterator[str]:
        yield str(number)

    assert_type(lines(1), Iterator[str])
    lines("1")  # type: ignore[arg-type]
    client.lock("x", tll=3)  # type: ignore[call-arg]
    assert_type(quorum.lock("x").acquire(timeout=1), bool)
    assert_type(client.list(), list[redlock_py.LockInfo])
    with client.rw_lock("x").read as hold, client.semaphore("y", 2).attempt() as maybe:
        assert_type(hold.token, int)
        assert_type(maybe, redlock_py.Hold | None)
        hold.on_lost(lambda lost: lost.release())
        pipe = hold.pipeline()
        pipe.hset("h", "field", 1)
        assert_type(pipe.decr("n").execute(), list[Any])
    with client.simple_lock("x") as tokenless, client.redisson_lock("y").attempt() as tried:
        assert_type((tokenless.token, tried.token if tried else None), tuple[None, None])
    redlock_py.Client(redis.Redis())
    redlock_py.Client(6379)  # type: ignore[arg-type]
    redlock_py.Client(redis.asyncio.Redis())  # type: ignore[arg-type]
    redlock_py.Redlock([6379])  # type: ignore[list-item]


def beyond_locks(client: redlock_py.Client) -> None:
    @client.once("digest:{day}", within=60)
    def digest(day: int) -> str:
        return str(day)

    assert_type(digest(1), str | None)
    digest("1")  # type: ignore[arg-type]
    with client.once("x", 60) as maybe, client.rate_limiter("y", 5, per=1):
        assert_type(maybe, redlock_py.Hold | None)
    election = client.election("x", "me")
    assert_type(election.run(lambda term: term.hold.remaining), float | None)
    assert_type(next(election.watch()), redlock_py.Leader | None)
    assert_type(client.latch("x", 2).wait(), bool)


def with_quotas(client: redlock_py.Client) -> None:
    requests, tokens = client.rate_limiter("r", 5, 60), client.rate_limiter("t", 500, 60)

    @requests
    def locate(address: str) -> int:
        return len(address)

    assert_type(locate("x"), int)
    locate(1)  # type: ignore[arg-type]
    grant = client.spend({requests: 1, tokens: 40}, timeout=timedelta(seconds=5))
    assert_type(grant, redlock_py.Grant)
    assert_type((grant.remaining, grant.retry_after), tuple[int, float])
    grant.settle({tokens: 12})
    client.spend({"t": 1})  # type: ignore[dict-item]
    requests.pause(1.5)
    try:
        with tokens as grant:
            grant.settle(0)
    except redlock_py.LockTimeout as error:
        assert_type(error.retry_after, float | None)


async def with_quotas_in_tasks(client: redlock_py.asyncio.Client) -> None:
    tokens = client.rate_limiter("t", 500, 60)

    @tokens
    async def locate(address: str) -> int:
        return len(address)

    assert_type(await locate("x"), int)
    assert_type(await tokens.spend(40, timeout=0), redlock_py.asyncio.Grant)
    await (await client.spend({tokens: 40})).settle({tokens: 12})
    await tokens.pause(timedelta(seconds=1))
    async with tokens as grant:
        await grant.settle(0)


async def with_tasks(client: redlock_py.asyncio.Client) -> None:
    assert_type(await client.fair_lock("x").acquire(), bool)
    async with client.multi_lock("x", "y", cancel_on_loss=False) as hold:
        assert_type(hold.tokens, dict[str, int])
        await hold.extend(5)
        assert_type(await hold.to_thread(len, "x"), int)
        pipe = hold.pipeline()
        pipe.set("k", 1)
        assert_type(await pipe.decr("n").execute(), list[Any])
    async with client.simple_lock("x") as tokenless:
        assert_type(tokenless.token, None)
