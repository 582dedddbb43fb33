"""A timer for many items, which groups those that fall due at about the same time."""

import heapq
import math
from collections.abc import Callable
from typing import Generic

from redlock_py.runtime import Coro, Runtime, T, Ticker

BATCH = 1000  # Taken from each due bucket in turn, so that a large one holds up no other.


class Timers(Generic[T]):
    """Hands each item to `work` at its time, or up to a quarter of its delay sooner.

    Adding and removing take constant time, and wake no thread unless a new earliest bucket opens.
    If no thread can start, adding to `vital` timers raises, so that the caller does not go on
    without renewals, alarms or heartbeats.
    """

    def __init__(
        self,
        runtime: Runtime,
        make_ticker: Callable[[Callable[[], Coro[None]]], Ticker],
        work: Callable[[list[T]], Coro[None]],
        plan: Callable[[T], None] | None = None,
        vital: bool = True,
    ) -> None:
        self._clock = runtime.clock
        self._work = work
        self._plan = plan
        self._ticker = make_ticker(self._tick)
        self._vital = vital
        self._new: dict[T, None] = {}  # Dicts stand for sets, so that the order is repeatable.
        self._planning_at = math.inf
        self._mutex = runtime.mutex
        self._times: list[float] = []
        self._buckets: dict[float, dict[T, None]] = {}
        self._places: dict[T, dict[T, None]] = {}

    def plan_by(self, item: T, when: float) -> None:
        """Pass the item to `plan` by then, unless it is removed first. Needs the mutex."""
        self._new[item] = None
        if when < self._planning_at:
            try:
                self._planning_at = when
                self._wake_by(when)
            except BaseException:  # No thread could be started: the next item must try again.
                self._planning_at = math.inf
                raise

    def add(self, item: T, when: float) -> None:
        """Replaces any earlier time for the item."""
        delay = when - self._clock()
        if delay > 0.004:
            when -= when % math.ldexp(1, math.frexp(delay)[1] - 3)
        with self._mutex:
            bucket = self._buckets.get(when)
            if bucket is None:
                self._wake_by(when)
                heapq.heappush(self._times, when)
                bucket = self._buckets[when] = {}
            self.remove(item)
            self._places[item] = bucket
            bucket[item] = None

    def remove(self, item: T) -> None:
        """Needs the mutex."""
        self._new.pop(item, None)
        if item in self._places:
            self._places.pop(item).pop(item, None)

    def _wake_by(self, when: float) -> None:
        if not self._ticker.wake_by(when) and self._vital:
            raise RuntimeError("redlock_py needs a new thread, and the process can start none")

    def _plan_new(self) -> None:
        if self._clock() < self._planning_at:
            self._wake_by(self._planning_at)
            return
        self._planning_at = math.inf
        for item in list(self._new):
            with self._mutex:
                if self._plan is not None and item in self._new:
                    del self._new[item]
                    self._plan(item)

    async def _tick(self) -> None:
        with self._mutex:
            if not self._new and not self._places:  # Set no timer, so that the thread can end.
                self._planning_at = math.inf
                self._times.clear()
                self._buckets.clear()
                return
        self._plan_new()
        due: list[T] = []
        with self._mutex:
            now, unfinished = self._clock(), []
            while self._times and self._times[0] <= now:
                when = heapq.heappop(self._times)
                bucket = self._buckets.get(when, {})
                due += [bucket.popitem()[0] for _ in range(min(len(bucket), BATCH))]
                if bucket:
                    unfinished.append(when)
                else:
                    self._buckets.pop(when, None)
            for item in due:
                self._places.pop(item, None)
            for when in unfinished:
                heapq.heappush(self._times, when)
            if self._times:
                self._wake_by(self._times[0])
        if due:
            await self._work(due)
