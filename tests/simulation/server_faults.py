"""Faults of the servers, one after another."""

REPLICA_DELAY = 5.0  # The most that a silent replica, or a failover, may delay a call.
GRACES = {"endpoint": 3.0, "sentinel": 2.0}  # How long a client waits for a silent replica.
RESTART_PAUSE = 3.0  # The most that a restarted server goes without granting, as uptime is rounded.
LAG_ROUNDING = 1.0  # INFO counts a replica's silence in whole seconds.


class ServerFaults:
    """Each fault is a generator, which yields the time to let pass before it goes on."""

    def __init__(self, world, plan, truth, history):
        self._world = world
        self._plan = plan
        self._truth = truth
        self._history = history
        self._scheduler, self._random = world.scheduler, world.scheduler.random
        self._advance(self._strike())

    def _advance(self, faults):
        if not self._world.closed and (seconds := next(faults, None)) is not None:
            self._scheduler.after(seconds, self._advance, faults)

    def _strike(self):
        faults = [self._flush_scripts, self._freeze]
        if self._plan.quorum:
            faults += [self._restart_minority, self._restart_minority, self._restart_majority]
        elif self._plan.replicas:
            faults += [self._silence, self._fail_over, self._fail_over, self._fail_over_to_silent]
        else:
            faults += [self._restart] * 3
        while True:
            yield self._random.uniform(1, self._plan.server_calm)
            if self._world.now >= self._plan.seconds:
                return
            yield from self._random.choice(faults)()

    def _outage(self, seconds):
        """For all processes, also those that start meanwhile."""
        self._world.outages.add(self._world.now, self._world.now + seconds)

    def _flush_scripts(self):
        server = self._random.choice(self._truth.servers)
        self._history.fault("script flush", server)
        server.flush_scripts()
        yield 0

    def _freeze(self):
        server, seconds = (
            self._random.choice(self._truth.servers),
            self._scheduler.duration(0.05, 4),
        )
        self._history.fault("freeze", server, seconds)
        server.freeze(seconds)
        if not self._plan.quorum:
            self._outage(seconds)
        yield seconds

    def _restart(self, servers=None, excused=True):
        servers, snapshots = servers or self._truth.servers, {}
        if self._random.random() < 0.7:
            snapshots = {server: server.snapshot() for server in servers}
            self._history.note(None, "snapshot of", *servers)
            yield self._scheduler.duration(0.005, 2)
        down = self._scheduler.duration(0.001, 2)
        before = {server: self._truth.contents(server) for server in servers}
        self._history.fault("restart from a snapshot" if snapshots else "empty restart", *servers)
        for server in servers:
            server.crash()
        if excused:
            self._outage(
                down + (self._plan.max_ttl * 1.01 + 1 if self._plan.quorum else RESTART_PAUSE)
            )
        for process in self._world.processes:
            process.deafness.add(self._world.now, self._world.now + down + 0.5)
        yield down
        self._history.note(None, "up again:", *servers)
        for server in servers:
            server.start(snapshots.get(server, ()))
            self._truth.restarted(server, before[server], excused)

    def _restart_minority(self):
        count = self._random.randint(1, self._truth.majority - 1)
        yield from self._restart(self._random.sample(self._truth.servers, count), excused=False)
        yield self._plan.max_ttl + 1  # Any sooner, another restart would add up to a majority.

    def _restart_majority(self):
        count = self._random.randint(self._truth.majority, self._plan.quorum)
        yield from self._restart(self._random.sample(self._truth.servers, count))
        yield self._plan.max_ttl + 1

    def _silence(self):
        feed, seconds = (
            self._random.choice(self._world.server.feeds),
            self._scheduler.duration(0.1, 10),
        )
        yield from self._keep_silent(feed, seconds)

    def _keep_silent(self, feed, seconds, longer=0.0):
        self._history.fault("silent replica", feed.replica, seconds)
        feed.silence(seconds + longer)
        self._outage(min(seconds, REPLICA_DELAY))
        delayed = set()

        def note_first_wait(process, began):
            """A client whose first call comes later still needs one WAIT to find out."""
            if process not in delayed:
                delayed.add(process)
                process.outages.add(began, self._world.now)

        feed.primary.on_wait_timeout = note_first_wait
        yield seconds
        feed.primary.on_wait_timeout = lambda process, began: None

    def _fail_over_to_silent(self):
        feed, seconds = self._random.choice(self._world.server.feeds), self._random.uniform(0.1, 7)
        yield from self._keep_silent(feed, seconds, longer=0.001)
        yield from self._fail_over(feed)

    def _fail_over(self, feed=None):
        """The old primary crashes, or goes on taking writes until it is told to follow."""
        world, random = self._world, self._random
        feed = feed or random.choice(world.server.feeds)
        old, new, crashes = feed.primary, feed.replica, random.random() < 0.3
        # The news has to spread within the grace, which for a silent replica has already begun.
        grace_left = GRACES[self._plan.deployment] - LAG_ROUNDING - feed.longest_silence
        in_step = grace_left > 0
        kind = "failover" if in_step else "failover to a silent replica"
        self._history.fault(kind, "from", old, "to", new, "after a crash" if crashes else "")
        if crashes:
            old.crash()
        new.promote()
        self._truth.failed_over(old, new, in_step)
        self._outage(REPLICA_DELAY)
        yield from self._announce(new, max(grace_left, 0))
        for server in sorted(world.servers, key=lambda each: each is old):
            if server is not new:
                yield self._scheduler.duration(0.01, 5)
                self._history.note(None, server, "follows", new)
                if not server.up:
                    server.start()
                server.follow(new, self._scheduler.duration(100e-6, 5e-3))

    def _announce(self, primary, within):
        world = self._world
        sentinels = self._random.sample(world.sentinels, len(world.sentinels))
        for leader in sentinels[:1]:
            leader.lead_failover()
        for sentinel in sentinels or [None]:
            yield self._random.uniform(0, within / max(len(sentinels), 1))
            self._history.note(None, sentinel or "the URL", "now leads to", primary)
            if sentinel is not None:
                sentinel.switch_to(primary)
        world.point_url_at(primary)
