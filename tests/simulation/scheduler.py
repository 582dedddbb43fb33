"""Virtual time, and the one source of randomness."""

import heapq
import itertools
import math
import random


class Scheduler:
    """Runs events in order of time. `now` is true time, which no client can read."""

    def __init__(self, seed):
        self.now = 0.0
        self.random = random.Random(seed)
        self._events = []
        self._numbers = itertools.count()

    def at(self, when, function, *arguments):
        heapq.heappush(self._events, (when, next(self._numbers), function, arguments))

    def after(self, delay, function, *arguments):
        self.at(self.now + delay, function, *arguments)

    def run(self, until, done=lambda: False):
        """Let time pass up to `until`, or only until `done()`."""
        events = self._events
        while not done():
            if not events or events[0][0] > until:
                self.now = max(self.now, until)
                return
            when, _, function, arguments = heapq.heappop(events)
            if when > self.now:
                self.now = when
            function(*arguments)

    def duration(self, shortest, longest):
        """A random time, as likely to be in any one order of magnitude as in another."""
        return math.exp(self.random.uniform(math.log(shortest), math.log(longest)))
