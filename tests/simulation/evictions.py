"""Servers that are short of memory, and evict any key that has an expiry."""

from tests.simulation.calls import key_for

AFTER_SCRIPT = 0.2  # A busy name is idle only for moments, which a timer would mostly miss.
EVERY = 0.3


class Evictions:
    """They go on beside all other faults, and end with them, so that they hide no leftover."""

    def __init__(self, world, plan, truth, history, observer):
        self._world = world
        self._plan = plan
        self._truth = truth
        self._history = history
        self._scheduler, self._random = world.scheduler, world.scheduler.random
        self._names = {key_for(name): name for name in truth.names}
        for server in world.servers:
            server.policy = "volatile-lru"
        observer.after_script = self._after_script
        self._now_and_then()

    @property
    def _over(self):
        return self._world.now >= self._plan.seconds or self._world.closed

    def _after_script(self, server):
        if self._random.random() < AFTER_SCRIPT:
            self._scheduler.after(0, self._evict, server)

    def _now_and_then(self):
        if not self._over:
            self._evict(self._random.choice(self._world.servers))
            self._scheduler.after(self._random.expovariate(1 / EVERY), self._now_and_then)

    def _evict(self, server):
        if not self._over and server.up and (keys := server.evictable()):
            key = self._random.choice(keys)
            self._history.fault("eviction", server, name=(name := self._names.get(key)))
            self._truth.evictions[server, name] = self._world.now
            server.evict(key)
