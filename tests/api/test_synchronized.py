import asyncio
import contextlib
import enum
import inspect
import itertools
import uuid
from collections import Counter, OrderedDict, deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import pytest

import redlock_py.asyncio
from redlock_py import LockLost, LockTimeout, current_hold


@pytest.fixture
def aclient(make):
    return make(redlock_py.asyncio.Client)


def test_the_name_comes_from_arguments_defaults_and_attributes(client):
    @client.synchronized("{shop}:{order.id:03d}:{tags[0]}")
    def ship(order, shop="eu", *, tags=("{new}",)) -> str:
        """Ships."""
        return current_hold().name

    assert ship(SimpleNamespace(id=7)) == "eu:007:{new}"
    assert ship(shop="us", order=SimpleNamespace(id=8)) == "us:008:{new}"
    assert str(inspect.signature(ship)) == "(order, shop='eu', *, tags=('{new}',)) -> str"
    assert (ship.__name__, ship.__doc__) == ("ship", "Ships.")
    assert current_hold() is None and client.list() == []


def test_methods_recursion_and_callable_names(client):
    class Account:
        number = 5

        @client.synchronized("account:{self.number}", fair=True)
        def descend(self, depth):
            return self.descend(depth - 1) if depth else (audit(1), current_hold().name)

    @client.synchronized(lambda n: f"audit:{n}")
    def audit(n):
        info = client.inspect("account:5")
        return current_hold().name, info.kind, info.holders[0].depth

    assert Account().descend(2) == (("audit:1", "fair_lock", 3), "account:5")


def test_a_busy_lock_times_out_and_the_function_does_not_run(client):
    @client.synchronized("x", timeout=0.05)
    def job():
        pytest.fail("it ran")

    with client.lock("x"), ThreadPoolExecutor() as pool, pytest.raises(LockTimeout):
        pool.submit(job).result()


@pytest.mark.parametrize("name", ["{nope}", "{}", "{0}", "{a:{width}}", "{a", "", 5])
def test_a_bad_template_fails_at_decoration(client, name):
    with pytest.raises((ValueError, TypeError)):
        client.synchronized(name)(lambda a: None)


@pytest.mark.parametrize("value", [object(), [object()], {"a", "b"}, lambda: None])
def test_a_value_whose_text_differs_between_processes_is_refused(client, value):
    job = client.synchronized("x:{a}")(lambda a: a)
    with pytest.raises(TypeError, match="differs from one process"):
        job(value)
    assert job("<object at 0x1f>")  # Text is text.


@dataclass
class Order:
    lines: object
    note: str = field(default="", compare=False)


class Colour(enum.StrEnum):
    RED = "red"


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
EQUALS = [
    [{"a": 1, "b": 2}, {"b": 2, "a": 1.0}, OrderedDict(b=2, a=1)],
    [1, 1.0, True, Decimal("1.00"), Fraction(1), 1 + 0j],
    [0, -0.0],
    [Counter(a=1), Counter(a=1, b=0)],
    [0.5, Decimal("0.50"), Fraction(1, 2)],
    [Decimal("0.1"), Decimal("0.10")],
    [(1, 2), namedtuple("Point", "x y")(1, 2)],
    ["red", Colour.RED],
    [b"a", bytearray(b"a")],
    [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
    [Order({"a": 1, "b": 2}), Order({"b": 2, "a": 1}, "urgent")],
    [SimpleNamespace(a=1, b=2), SimpleNamespace(b=2, a=1)],
]
WRAPPERS = [lambda v: v, lambda v: [(v,)], lambda v: {"k": deque([Order(v)])}]


@pytest.mark.parametrize("template", ["{a}", "{a!r}", "{a!s:>3}"])
def test_equal_arguments_name_one_lock_at_any_depth_and_others_another(client, template):
    job = client.synchronized(template)(lambda a: current_hold().name)
    for wrap in WRAPPERS:
        names = [{job(wrap(value)) for value in equal} for equal in EQUALS]
        assert [len(each) for each in names] == [1] * len(EQUALS)
        assert len(set.union(*names)) == len(EQUALS)


@pytest.mark.parametrize("value", [True, 1.0, {"b": 2, "a": 1}], ids=str)
def test_a_call_locks_one_name_however_its_argument_is_written(client, value):
    job = client.synchronized("x:{a}")(lambda a: [info.name for info in client.list()])
    assert len(job(value)) == 1


def test_a_set_is_refused_at_any_depth(client):
    class Opaque:
        def __repr__(self):
            return f"Opaque({set('ab')})"

    job = client.synchronized("{a}")(lambda a: a)
    for wrap, value in itertools.product(WRAPPERS, [{1, 2}, frozenset("ab"), Opaque(), object()]):
        with pytest.raises(TypeError, match="differs from one process"):
            job(wrap(value))


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{a}", [7, "x", None, 2.5, (b"y",), {1: 2}]),
        ("{a}", uuid.UUID(int=5)),
        ("{a}", Path("/a/{b, c}")),
        ("{a}", float("inf")),
        ("{a:.2f}", Decimal("3.00")),
        ("{a:.3}", 2.0),
        ("{a:%F %H}", NOON.astimezone(timezone(timedelta(hours=13)))),
    ],
    ids=str,
)
def test_an_ordinary_argument_reads_as_str_format_has_it(client, template, value):
    job = client.synchronized(template)(lambda a: current_hold().name)
    assert job(value) == template.format(a=value)


def test_two_generators_that_one_pool_thread_steps_exclude_each_other(client):
    @client.synchronized("x", timeout=0.05)
    def rows():
        yield 1

    with contextlib.closing(rows()) as first, ThreadPoolExecutor(1) as pool:
        assert pool.submit(next, first).result() == 1
        assert isinstance(pool.submit(next, rows()).exception(), LockTimeout)


def test_what_would_run_unlocked_is_refused(client, aclient):
    async def coroutine(): ...

    @contextlib.contextmanager
    def manager():
        yield

    for locker, function in [(client, coroutine), (aclient, lambda: None), (client, manager)]:
        with pytest.raises(TypeError):
            locker.synchronized("x")(function)


@pytest.mark.parametrize("decorator", ["synchronized", "once"])
@pytest.mark.parametrize("lazy", ["coroutine", "generator", "async generator", "context manager"])
def test_so_is_a_result_that_would_whatever_wrapped_it(client, aclient, decorator, lazy):
    async def async_generator():
        yield

    make = {
        "coroutine": lambda: asyncio.sleep(0),
        "generator": lambda: (each for each in "ab"),
        "async generator": async_generator,
        "context manager": contextlib.contextmanager(lambda: (yield)),
    }[lazy]

    async def forgets_to_await():
        return make()

    arguments = (60,) if decorator == "once" else ()
    with pytest.raises(TypeError, match="after the lock was released"):
        getattr(client, decorator)("x", *arguments)(lambda: make())()
    with pytest.raises(TypeError, match="after the lock was released"):
        asyncio.run(getattr(aclient, decorator)("y", *arguments)(forgets_to_await)())


def test_a_task_that_a_plain_function_returns_never_runs(client):
    async def main():
        tasks = []

        @client.synchronized("x")
        def begin():
            tasks.append(asyncio.ensure_future(asyncio.sleep(0)))
            return tasks[0]

        with pytest.raises(TypeError, match="returned a Task"):
            begin()
        await asyncio.wait(tasks)
        assert tasks[0].cancelled()

    asyncio.run(main())


def test_a_generator_stays_locked_whichever_thread_runs_it(client):
    @client.synchronized("x")
    def steps():
        try:
            sent = yield current_hold().name
            with client.lock("x", timeout=0):
                yield sent
        except KeyError:
            yield "caught"
        return "done"

    generator = steps()
    assert not client.lock("x").locked()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        assert first.submit(next, generator).result() == "x"
        assert not client.lock("x").acquire(blocking=False) and current_hold() is None
        assert second.submit(generator.send, 2).result() == 2
    assert generator.throw(KeyError()) == "caught"
    with pytest.raises(StopIteration, match="done"):
        next(generator)
    assert client.list() == []

    next(dropped := steps())
    dropped.close()
    assert client.list() == []


def test_coroutines_exclude_each_other_and_recurse(aclient):
    inside = []

    @aclient.synchronized("x")
    async def job(depth):
        if depth:
            return await job(depth - 1)
        inside.append(redlock_py.asyncio.current_hold().token)
        await asyncio.sleep(0.005)
        return inside.pop(), len(inside)

    async def main():
        return await asyncio.gather(*(job(1) for _ in range(5)))

    tokens, crowds = zip(*asyncio.run(main()), strict=True)
    assert len(set(tokens)) == 5 and set(crowds) == {0} and inspect.iscoroutinefunction(job)


def test_an_async_generator_is_locked_and_a_loss_cancels_it_not_its_consumer(aclient):
    @aclient.synchronized("x", ttl=0.6)
    async def steps():
        yield current_hold()
        await asyncio.sleep(60)

    async def main():
        async with contextlib.aclosing(steps()) as generator:
            await anext(generator)
            assert await aclient.lock("x").locked()
        assert await aclient.list() == []

        with pytest.raises(LockLost) as caught:
            async for hold in steps():
                await aclient.force_release("x")
                while not hold.lost:
                    await asyncio.sleep(0.01)
                await asyncio.sleep(0.05)
        assert caught.value.interrupted and not asyncio.current_task().cancelling()

    asyncio.run(main())
