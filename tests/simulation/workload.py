"""Callers that use every primitive through the public asyncio API, and report what they see."""

import asyncio
import contextlib
import functools
import itertools

from redlock_py import LockError, LockLost, LockTimeout, Unavailable
from tests.checks import Need
from tests.simulation.calls import POOL, Call, Force, Tenure, Write
from tests.simulation.runtime import ObservedClient
from tests.simulation.truth import DATA

READ = Need("read")
LIMIT = 3
BURST = 60  # So many calls in a row, most of which release at once.

# For each use: the names, how it takes up room, and how to make its handle.
USES = {
    "lock": (("plain",), Need(), lambda client: client.lock),
    "other lock": (("other",), Need(), lambda client: client.lock),
    "fair": (("fair",), Need(), lambda client: client.fair_lock),
    "lock among fair": (("other",), Need(), lambda client: client.fair_lock),
    "read": (("rw",), READ, lambda client: lambda *a, **k: client.rw_lock(*a, **k).read),
    "write": (("rw",), Need(), lambda client: lambda *a, **k: client.rw_lock(*a, **k).write),
    "permit": (
        ("permits",),
        Need("permit", 1, LIMIT),
        lambda client: functools.partial(client.semaphore, limit=LIMIT),
    ),
    "two permits": (
        ("permits",),
        Need("permit", 2, LIMIT),
        lambda client: functools.partial(client.semaphore, limit=LIMIT, permits=2),
    ),
    # Callers that disagree about the list. Each gets in no later than a semaphore would let it.
    "pool": ((POOL,), Need("permit", 1, 3), lambda c: functools.partial(c.pool, items=[*"abc"])),
    "new pool": ((POOL,), Need("permit", 1, 2), lambda c: functools.partial(c.pool, items=[*"dc"])),
    "multi": (("other", "plain"), Need(), lambda client: client.multi_lock),
    "simple": (("simple",), Need(), lambda client: client.simple_lock),
    "redisson": (("redisson",), Need(), lambda client: client.redisson_lock),
}
NAMES = tuple(dict.fromkeys(name for names, _, _ in USES.values() for name in names))


class Workload:
    """The callers of all processes. Each call is a task of its own, and so an owner of its own."""

    def __init__(self, world, plan, truth, history, checks):
        self.clients = {}  # By process.
        self.callers = {}  # By process: its tasks that make calls.
        self.running = {}  # By call: its task.
        self.on_call = lambda call: None
        self.on_process = lambda process: None
        self._world = world
        self._plan = plan
        self._truth = truth
        self._history = history
        self._checks = checks
        self._random = world.scheduler.random
        self._duration = world.scheduler.duration
        self._numbers = itertools.count(1)

    def start_process(self):
        world, plan, random = self._world, self._plan, self._random
        rate = 1 + random.choice((-0.0099, 0.0099, random.uniform(-0.0099, 0.0099)))
        process = world.process(f"p{len(world.processes)}", random.uniform(1, 1e6), rate)
        if plan.quorum:
            self.clients[process] = world.redlock(max_ttl=plan.max_ttl)
        else:
            self.clients[process] = ObservedClient(
                world.url, self._truth.owners, self._truth.batches
            )
        self.callers[process] = [
            process.create_task(self._keep_calling(process)) for _ in range(plan.callers)
        ]
        self.on_process(process)
        return process

    def cancel(self, call):
        if call in self.running:
            call.cancelled = True
            self._history.fault("cancel", call, name=call.names[0])
            self.running[call].cancel()

    async def close(self, process):
        self._truth.closed.add(process)
        await self.clients[process].close()

    async def force(self, process, name):
        self._checks.force_began(force := Force(process, name, self._world.now))
        with self.reporting(process):
            await self.clients[process].force_release(name)
        force.ended = self._world.now
        self._history.note(name, process, "force_release is over")

    async def _keep_calling(self, process):
        plan, random = self._plan, self._random
        while True:
            await asyncio.sleep(random.expovariate(1 / plan.think_time))
            use = random.choice(plan.uses)
            # A caller that comes straight back is what barging and hand-offs are for.
            calls = random.choice((1, 1, 1, 3, 3, 10, BURST))
            for _ in range(calls):
                if self._world.now >= plan.seconds or process in self._truth.closed:
                    return
                if not await self._start_call(process, use, brief=calls == BURST):
                    break

    async def _start_call(self, process, use, brief):
        """Whether the call got the lock."""
        (names, need, _), random = USES[use], self._random
        ttl, fixed = random.choice(self._plan.ttls), random.random() < 0.1
        call = self.new_call(process, names, need, ttl, fixed)
        call.brief = brief and random.random() < 0.95
        return await self.run(call, self._call(call, use))

    def new_call(self, process, names, need, ttl, fixed=False):
        label = f"call{next(self._numbers)}"
        call = Call(label, process, names, need, ttl, fixed, self._world.now, longest_ttl=ttl)
        self._truth.calls[label] = call
        return call

    async def run(self, call, job):
        """The result of a call's coroutine, or `False` if it is cancelled."""
        process = call.process
        task = self.running[call] = process.create_task(job, name=call.label)
        self._checks.call_began(call)
        self.on_call(call)
        try:
            over = process.create_future()
            task.add_done_callback(lambda _: over.done() or over.set_result(None))
            await over
        finally:
            del self.running[call]
        call.waiting_for = None
        self._checks.call_ended(call)
        return not task.cancelled() and task.result()

    async def _call(self, call, use):
        random, client = self._random, self.clients[call.process]
        timeout = random.choice((None, None, None, None, 0, self._duration(0.001, 3)))
        options = {"ttl": call.ttl, "renew": not call.fixed, "timeout": timeout}
        lock = USES[use][2](client)(*call.names, **options)
        self._history.note(call.names[0], call, "asks:", use, *options.items())
        call.waiting_for = call.names[0]
        if timeout is not None:
            call.gives_up_at = call.process.true_time(call.process.time() + timeout)
        with self.reporting(call.process):
            if use == "write" and random.random() < 0.3:
                return await self._downgrade(call, lock, client.rw_lock("rw", **options).read)
            if random.random() < 0.3:
                return await self._use_block(call, lock)
            return await self._use_calls(call, lock)
        return False

    async def _use_calls(self, call, lock):
        if not await lock.acquire():
            return False
        tenure = self.enter(call, lock.hold, call.need, call.began)
        try:
            await self.work(tenure, lock)
        finally:
            await self.release(tenure, lock)
        return True

    async def _use_block(self, call, lock):
        tenure = None
        try:
            async with lock as hold:
                tenure = self.enter(call, hold, call.need, call.began)
                try:
                    await self.work(tenure, lock)
                finally:
                    self.leave(tenure)
        except LockTimeout:
            return False
        except BaseException as error:
            if tenure is not None:
                self.left(tenure, error)
            raise
        self.left(tenure, None)
        return True

    async def _downgrade(self, call, write, read):
        if not await write.acquire():
            return False
        writing, reading = self.enter(call, write.hold, call.need, call.began), None
        try:
            try:
                asked = self._world.now
                if await read.acquire(timeout=0):
                    reading = self.enter(call, read.hold, READ, asked)
            finally:
                await self.release(writing, write)
            if reading is not None:
                await self.work(reading, read)
        finally:
            if reading is not None:
                await self.release(reading, read)
        return True

    def enter(self, call, hold, need, asked):
        tenure, world = Tenure.of(call, hold, need, asked, self._world.now), self._world
        call.waiting_for = None
        self._history.acquisitions += 1
        for part in tenure.parts:
            self._history.note(part.name, call, "enters:", part.id, part.token)
        self._checks.entered(tenure)

        def told(_):
            tenure.told.append(world.now)
            self._history.note(call.names[0], call, "on_lost")

        hold.on_lost(told)
        return tenure

    def leave(self, tenure):
        self._history.note(tenure.parts[0].name, tenure.call, "releases")
        self._checks.leaving(tenure)

    def left(self, tenure, error):
        outcome = type(error).__name__ if error else "returned"
        self._history.note(tenure.parts[0].name, tenure.call, "release:", outcome)
        self._checks.released(tenure, error)

    async def release(self, tenure, lock):
        self.leave(tenure)
        try:
            await lock.release()
        except BaseException as error:
            self.left(tenure, error)
            raise
        self.left(tenure, None)

    async def work(self, tenure, lock):
        call, random, writes = tenure.call, self._random, itertools.count()
        if call.brief:
            return
        for _ in range(random.choice((0, 1, 1, 1, 2, 4))):
            draw = random.random()
            with self.reporting(call.process, tenure):
                if draw < self._plan.long_holds:
                    await asyncio.sleep(random.uniform(0.2, 1.5) * min(call.ttl, 3))
                elif draw < 0.65:
                    await asyncio.sleep(self._duration(0.0001, 0.03))
                elif draw < 0.7:
                    await self._extend(tenure)
                elif draw < 0.75:
                    await self._reenter(tenure, lock)
                elif not self._plan.quorum:
                    await self._write_and_settle(tenure, writes)

    async def _extend(self, tenure):
        call, asked = tenure.call, self._world.now
        ttl = min(call.ttl * self._random.choice((0.5, 1, 2)), self._plan.max_ttl)
        call.longest_ttl = max(call.longest_ttl, ttl)
        await tenure.hold.extend(ttl)
        tenure.promise(ttl, asked)

    async def _reenter(self, tenure, lock):
        # A fixed lease that has run out would be taken afresh.
        if tenure.need.mode != "permit" and lock.name != "simple" and not tenure.call.fixed:
            assert await lock.acquire(), "a re-entry was refused"
            await lock.release()

    async def _write_and_settle(self, tenure, numbers):
        """After a write whose outcome is unknown, make another, and stay for its late copies."""
        try:
            await self._write(tenure, next(numbers))
        except Unavailable as error:
            self._checks.failed(tenure.call.process, tenure.entered, error)
            await self._write(tenure, next(numbers))
            await asyncio.sleep(self._duration(0.01, 1))

    async def _write(self, tenure, number):
        write = Write(b"write%d" % next(self._numbers), tenure, number)
        self._history.note(tenure.parts[0].name, tenure.call, "sends", write.id)
        self._checks.write_began(write)
        try:
            await tenure.hold.pipeline().hset(DATA, write.id, 1).execute()
        except LockError as error:
            self._checks.write_ended(write, error)
            raise
        self._checks.write_ended(write, None)

    @contextlib.contextmanager
    def reporting(self, process, tenure=None):
        """Hand any error to the checks, and go on."""
        since = self._world.now
        try:
            yield
        except LockLost:
            if tenure is not None:
                tenure.refused = True
        except Exception as error:
            self._checks.failed(process, since, error)
