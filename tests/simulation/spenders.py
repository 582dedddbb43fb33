"""The second workload's use of rate limiters."""

import asyncio

from redlock_py import LockTimeout
from tests.simulation.calls import SHARED, TENANT, Window
from tests.simulation.runtime import CURRENT_CALL

LONGEST_PAUSE = 1.5  # In periods.


def windows_for(plan):
    """The first is the busiest. Its name has a second `per`."""
    rates = ((SHARED, 1, 6), (SHARED, 0.25, 3), (TENANT, 1, 5))
    return [Window(name, per * plan.period, limit * plan.rate_scale) for name, per, limit in rates]


class Spenders:
    """A part of `Coordination`."""

    def _limiter(self, client, window, **keywords):
        return client.rate_limiter(window.name, window.limit, window.per, **keywords)

    async def _spend(self, call, client, count=1):
        random, windows = self._random, windows_for(self._plan)
        chosen = random.sample(windows, count, counts=(3, 1, 1) if count == 1 else None)
        heavy = random.random() < 0.15 / self._plan.rate_scale
        call.costs = {each: each.limit if heavy else random.choice((1, 1, 2)) for each in chosen}
        timeout = self._timeout(call)
        call.waits = timeout != 0
        limiters = {each: self._limiter(client, each, timeout=timeout) for each in chosen}
        self._history.note(chosen[0].name, call, "wants", call.costs, "within", timeout)
        CURRENT_CALL.set(call)
        self._checks.spend_began(call)
        if count > 1:
            costs = {limiters[each]: cost for each, cost in call.costs.items()}
            grant = await client.spend(costs, timeout=timeout)
        elif call.costs[chosen[0]] > 1:
            grant = await limiters[chosen[0]].spend(call.costs[chosen[0]])
        else:
            grant = await _enter(limiters[chosen[0]])
        self._history.acquisitions += bool(grant)
        self._history.note(chosen[0].name, call, "passes" if grant else "is refused")
        self._checks.spend_ended(call, bool(grant))
        if grant and random.random() < 0.4:
            await asyncio.sleep(self._duration(0.0001, 1.2 * call.period))
            await self._settle(call, grant, limiters)

    async def _spend_several(self, call, client):
        await self._spend(call, client, count=self._random.choice((2, 2, 3)))

    async def _settle(self, call, grant, limiters):
        random = self._random
        chosen = random.sample(list(limiters), random.randint(1, len(limiters)))
        costs = {each: random.choice((0, 0, 1, call.costs[each] + 2)) for each in chosen}
        self._history.note(chosen[0].name, call, "settles", costs)
        self._checks.settle_began(call, costs)
        await grant.settle({limiters[each]: cost for each, cost in costs.items()})
        self._checks.settle_ended(call, costs)

    async def _pause_limiter(self, call, client):
        if self._random.random() < 0.7:  # Or a name would be paused for most of the time.
            return
        window = self._random.choice(windows_for(self._plan))
        seconds = self._duration(0.001, LONGEST_PAUSE * call.period)
        self._history.note(window.name, call, "pauses for", seconds)
        CURRENT_CALL.set(call)
        await self._limiter(client, window).pause(seconds)
        self._checks.pause_ended(call, window.name, seconds)


async def _enter(limiter):
    try:
        async with limiter as grant:
            return grant
    except LockTimeout:
        return None
