"""Which servers count, and what they have forgotten for a reason that the docs allow."""

from tests.simulation import journal, records

DATA = b"data"  # The hash that fenced writes go to.


class Truth:
    """`servers` is the primary alone, from the moment of its promotion, or all of a quorum."""

    def __init__(self, world, quorum, names):
        self.quorum = quorum
        self.names = names
        self.servers = list(world.servers) if quorum else [world.server]
        self.majority = len(self.servers) // 2 + 1
        self.calls = {}  # By label.
        self.call_of = {}  # By the id of a claim.
        self.owners = {}  # The same, as "pid host owner".
        self.batches = {}  # By client id and number: the senders of a rate limiter's request.
        self.closed = set()  # The processes whose client is closed.
        self.forgotten = {}  # By the id of a hold or a write: when, and why.
        self.rollbacks = []  # When data went back in time.
        self.small_scripts = False
        self.exact_grants = 100  # With more in a window, a rate limiter merges them.
        self.rate_horizon = 0.0  # Nothing that a rate limiter does counts for longer.
        self.clock_steps = []  # When the servers' clocks stepped back, and by how much.
        self.evictions = {}  # By server and name: when the latest was. No hold is forgotten so.
        self.eras = dict.fromkeys(world.servers, 0)  # Advances when a server's data is replaced.
        self._world = world
        # By server and id: the ends of votes that a minority forgot, and cannot give to anybody.
        self._in_quarantine = {}
        self._believable = set()  # Servers that were deposed in favour of a replica not waited for.
        self._misled = {}  # By process: when a deposed primary last served it, and the excuse.

    @property
    def stepped_back(self):
        return sum(seconds for _, seconds in self.clock_steps)

    def stands(self, part):
        def has_vote(server):
            kept_until = self._in_quarantine.get((server, part.id), 0)
            return records.holds(server, part) or server.micros() < kept_until

        return sum(map(has_vote, self.servers)) >= self.majority

    def note_absence(self, tenure):
        tenure.absent |= {part: self._world.now for part in tenure.parts if not self.stands(part)}

    def went_back(self, since):
        return bool(self.rollbacks) and self.rollbacks[-1] >= since

    def why_forgotten(self, *ids):
        """The excuses, for `History.judge`."""
        return {self.forgotten[id][1]: True for id in ids if id in self.forgotten}

    def why_misled(self, process, since):
        """The same, for a process that may have believed a deposed primary."""
        when, why = self._misled.get(process, (-1, None))
        return {why: True} if when >= since else {}

    def record(self, step, fact, value):
        """Add to the journal of a step's server."""
        journal.write(step.server, step.name, fact, value)
        self.wrote(step.server, (step.name, fact))

    def forget(self, id, why):
        self.forgotten[id] = (self._world.now, why)

    def contents(self, server):
        """When each hold ends, and 0 for each fenced write and each fact in the journal."""
        found = dict.fromkeys(server.entry(DATA)[0] or (), 0)
        for name in self.names:
            found |= {id: each.ends for id, each in records.holders(server, name).items()}
            found |= {(name, fact): 0 for fact in journal.read(server, name)}
        return found

    def restarted(self, server, before, excused=True):
        """`before` is the server's `contents` at the crash."""
        self.eras[server] += 1
        self.rollbacks.append(self._world.now)
        if excused:
            self._forget_difference(before, server, "restart")
        else:
            self._in_quarantine |= {(server, id): ends for id, ends in before.items()}

    def failed_over(self, old, new, in_step):
        self.servers = [new]
        self.eras[new] += 1
        self._believable.discard(new)
        if not in_step:
            self._believable.add(old)
            self.rollbacks.append(self._world.now)
            self._forget_difference(self.contents(old), new, "failover to a silent replica")

    def met(self, server, process):
        if why := self._why_believed(server):
            self._misled[process] = (self._world.now, why)

    def wrote(self, server, id):
        """A server has granted or renewed a hold, or applied a write."""
        if why := self._why_believed(server):
            self.forget(id, why)

    def _why_believed(self, server):
        """The reason for which a process may take a deposed server for the primary, if any."""
        return "failover to a silent replica" if server in self._believable else None

    def _forget_difference(self, before, server, why):
        after = self.contents(server)
        for id, ends in before.items():
            if after.get(id, -1) < ends:
                self.forget(id, why)
