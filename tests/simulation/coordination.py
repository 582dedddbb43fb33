"""The second workload: once, rate limiters, elections, transfers, latches and `wait_free`.

Its callers share the first one's processes and clients. Transfers and `wait_free` use its names
too, so that they meet its crowds.
"""

import asyncio
import contextlib
import functools

from redlock_py import LockLost, LockTimeout, Unavailable
from tests.checks import Need
from tests.simulation.calls import (
    DETACHED,
    FOREIGN,
    LATCH,
    LEADER,
    ONCE,
    RETRIED,
    SHARED,
    TENANT,
    Transfer,
)
from tests.simulation.checks.latches import COUNT
from tests.simulation.spenders import Spenders
from tests.simulation.workload import USES

SPENDING = ("spend", "spend", "spend", "spend several", "pause limiter")
GROUPS = (
    ("once", "once with retry"),
    SPENDING,
    ("campaign", "watch"),
    ("detach",),
    ("count down", "count down", "latch wait", "latch count"),
    ("wait free",),
)
EVERY_USE = sum(GROUPS, ())
OWN_NAMES = {
    "once": ONCE,
    "once with retry": RETRIED,
    "spend": SHARED,
    "spend several": TENANT,
    "pause limiter": SHARED,
    "campaign": LEADER,
    "watch": LEADER,
    "count down": LATCH,
    "latch wait": LATCH,
    "latch count": LATCH,
}
SHORTEST_LATCH = 2  # An open latch has to outlast a lost wake-up.
LONGEST_STAY = 8  # Of a candidate or a watcher.
THINK_TIME = 0.3
BURST = 12  # So many spend at one instant, now and then.


class Failure(Exception):
    """What a caller's own work raises."""


class Coordination(Spenders):
    """Each use has a method of its name, which is the task of one call."""

    def __init__(self, world, plan, truth, history, checks, workload):
        self._world = world
        self._plan = plan
        self._truth = truth
        self._history = history
        self._checks = checks
        self._workload = workload
        self._random = world.scheduler.random
        self._duration = world.scheduler.duration
        self._detachable = [use for use in plan.uses if use not in (*FOREIGN, "multi")] or ["lock"]
        workload.on_process = self._start_callers

    def _start_callers(self, process):
        for _ in range(self._plan.coordinators):
            process.create_task(self._keep_calling(process))

    def _is_open(self, process):
        return self._world.now < self._plan.seconds and process not in self._truth.closed

    async def _keep_calling(self, process):
        random = self._random
        while True:
            await asyncio.sleep(random.expovariate(1 / THINK_TIME))
            use = random.choice(self._plan.coordination)
            if use == "spend" and random.random() < 0.02 and self._is_open(process):
                await asyncio.gather(*(self._start_call(process, use) for _ in range(BURST)))
            for _ in range(random.choice((1, 1, 3)) if use == "spend" else 1):
                if not self._is_open(process):
                    return
                await self._start_call(process, use)

    async def _start_call(self, process, use, adopts=None):
        random, arguments = self._random, ()
        if use in OWN_NAMES:
            names, need = (OWN_NAMES[use],), Need()
        elif adopts:
            names, need = adopts.tenure.call.names, adopts.tenure.need
        else:
            of_lock = random.choice(self._detachable if use == "detach" else self._plan.uses)
            names, need, maker = USES[of_lock]
            arguments = (maker,)
        call = self._workload.new_call(process, names, need, random.choice(self._plan.ttls))
        call.use, call.period, call.adopts = use, self._plan.period, adopts
        await self._workload.run(call, self._call(call, *arguments))

    async def _call(self, call, *arguments):
        method = getattr(self, "_" + call.use.replace(" ", "_"))
        self._history.note(call.names[0], call, "asks:", call.use, call.ttl)
        with self._workload.reporting(call.process):
            await method(call, self._workload.clients[call.process], *arguments)

    def _returned(self, call, result):
        shown = type(result).__name__ if isinstance(result, Exception) else result
        self._history.note(call.names[0], call, call.use, "gives", shown)
        self._checks.returned(call, result)

    def _timeout(self, call):
        timeout = self._random.choice((None, None, None, 0, self._duration(0.001, 3)))
        if timeout is not None:
            call.gives_up_at = call.process.true_time(call.process.time() + timeout)
        return timeout

    def _in_time(self, call, seconds, function):
        """End a call that could otherwise go on for ever, unless it has ended by then."""

        def end():
            if call in self._workload.running:
                call.gives_up_at = self._world.now
                function()

        call.process.call_later(seconds, end)

    # Once.

    async def _once(self, call, client, retry_failed=False):
        workload, tenure = self._workload, None
        wait = self._random.choice((None, None, None, 0, self._duration(0.001, 3)))
        if wait is not None:
            call.waits, call.gives_up_at = True, call.process.true_time(call.process.time() + wait)
        options = {"retry_failed": retry_failed, "wait": wait, "ttl": call.ttl}
        once = client.once(call.names[0], call.period, **options)
        try:
            async with once as hold:
                if hold is None:
                    return self._returned(call, None)
                tenure, succeeded = workload.enter(call, hold, call.need, call.began), False
                try:
                    await self._pause(call)
                    if self._random.random() < 0.3:
                        raise Failure
                    succeeded = True
                finally:
                    self._checks.run_ended(tenure, succeeded)
                    workload.leave(tenure)
        except BaseException as error:
            if tenure is not None:
                workload.left(tenure, error)
            elif isinstance(error, LockTimeout | Unavailable):
                self._returned(call, error)
            if not isinstance(error, Failure | LockTimeout):
                raise
        else:
            workload.left(tenure, None)

    _once_with_retry = functools.partialmethod(_once, retry_failed=True)

    async def _pause(self, call):
        if self._random.random() < 0.2:
            await asyncio.sleep(self._random.uniform(0.2, 1.5) * min(call.ttl, 2))
        else:
            await asyncio.sleep(self._duration(0.0001, 0.1))

    # Election.

    async def _campaign(self, call, client):
        workload, random = self._workload, self._random
        election = client.election(LEADER, call.label, ttl=call.ttl)
        asked, resigned = call.began, False

        async def lead(term):
            nonlocal asked, resigned
            tenure = workload.enter(call, term.hold, call.need, asked)
            self._checks.term_began(tenure, term)
            try:
                if not await term.wait(self._duration(0.01, 5)):
                    resigned = True
                    if random.random() < 0.3:
                        raise Failure
            finally:
                workload.leave(tenure)
                if term.hold.lost:  # Only then is the outcome of `run`'s own release known.
                    workload.left(tenure, LockLost("the term is lost"))
                    asked, call.waiting_for = self._world.now, LEADER

        call.waiting_for = LEADER
        self._in_time(call, random.uniform(0, LONGEST_STAY), election.stop)
        try:
            with contextlib.suppress(Failure):
                await election.run(lead)
        except Exception as error:
            self._checks.returned(call, error)
            raise
        self._returned(call, resigned or self._world.now >= call.gives_up_at)

    async def _watch(self, call, client):
        self._in_time(call, self._random.uniform(0, LONGEST_STAY), asyncio.current_task().cancel)
        try:
            async with contextlib.aclosing(client.election(LEADER).watch()) as leaders:
                async for leader in leaders:
                    self._history.note(LEADER, call, "sees", leader and leader.token)
                    self._checks.leader_seen(call, leader)
        except Exception as error:
            self._checks.returned(call, error)
            raise

    # Transfers.

    async def _detach(self, call, client, maker):
        lock = maker(client)(*call.names, ttl=call.ttl, timeout=self._timeout(call))
        call.waiting_for = call.names[0]
        if await lock.acquire():
            await self._hold(call, lock, detaches=True)

    async def _adopt(self, call, client):
        lock = client.adopt(call.adopts.text, ttl=call.ttl, timeout=self._timeout(call))
        try:
            adopted = await lock.acquire()
        except LockLost as error:
            adopted = error
        self._returned(call, adopted)
        if adopted is True:
            await self._hold(call, lock, detaches=self._random.random() < 0.2)

    async def _hold(self, call, lock, detaches):
        workload, hold = self._workload, lock.hold
        tenure = workload.enter(call, hold, call.need, call.began)
        try:
            await workload.work(tenure, lock)
        except BaseException:
            await workload.release(tenure, lock)
            raise
        if detaches and not hold.lost:
            await self._pass_on(tenure)
        else:
            await workload.release(tenure, lock)

    async def _pass_on(self, tenure):
        call, workload, transfer = tenure.call, self._workload, Transfer(tenure)
        call.period = self._duration(0.05, 3)
        self._history.note(call.names[0], call, "detaches for", call.period)
        self._checks.detach_began(transfer)
        workload.leave(tenure)
        try:
            transfer.text = await tenure.hold.detach(call.period)
        except BaseException as error:
            call.claims[transfer.part.id + DETACHED] = transfer.part.name  # It must not be left.
            workload.left(tenure, error)
            raise
        workload.left(tenure, None)
        self._returned(call, transfer)
        for _ in range(self._random.choice((0, 1, 1, 2, 2, 3))):
            self._world.scheduler.after(self._duration(0.001, 1), self._deliver, transfer)

    def _deliver(self, transfer):
        alive = [each for each in self._workload.clients if each.killed_at is None]
        if alive and not self._world.closed:
            process = self._random.choice(alive)
            process.create_task(self._receive(process, transfer))

    async def _receive(self, process, transfer):
        if self._is_open(process):
            await self._start_call(process, "adopt", transfer)

    # Waiting without taking.

    def _latch(self, call, client):
        call.period = max(call.period, SHORTEST_LATCH)
        return client.latch(LATCH, COUNT, ttl=call.period)

    async def _count_down(self, call, client):
        id = self._random.choice((None, None, "a", "b"))
        self._returned(call, await self._latch(call, client).count_down(id))

    async def _latch_count(self, call, client):
        self._returned(call, await self._latch(call, client).count())

    async def _latch_wait(self, call, client):
        self._in_time(call, LONGEST_STAY, asyncio.current_task().cancel)
        try:
            opened = await self._latch(call, client).wait(self._timeout(call))
        except LockLost as error:
            opened = error
        self._returned(call, opened)

    async def _wait_free(self, call, client, maker):
        lock = maker(client)(*call.names, ttl=call.ttl)
        self._returned(call, await lock.wait_free(self._timeout(call)))
