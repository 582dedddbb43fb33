"""Faults that strike a primary, its replicas, or the links between them."""

import math
import time
from time import monotonic as now

from tests.support import eventually
from tests.support.servers import ignoring_errors
from tests.torture.harm import Rollback, Span
from tests.torture.history import ALL_NAMES, NAMES, job_names

# When a replica goes missing, calls block while the client makes sure of its primary.
LONGEST_BLOCK = 5
PHASE_TIME = 1.5  # Of each phase of a reshard. Longer than a short lease, and than a heartbeat.


class ServerFaults:
    KINDS = ("flush_scripts", "freeze")  # The rest depend on the deployment.

    def __init__(self, world, dice, harm):
        self.world, self.dice, self.harm = world, dice, harm
        self.deployment, self.network = world.deployment, world.network

    def flush_scripts(self):
        eventually(ignoring_errors(lambda: self.deployment.victim(self.dice).redis.script_flush()))

    def freeze(self):
        server, _, names = self._shard()
        began = now()
        server.pause()
        time.sleep(self.dice.choice([0.05, 0.1, 0.3, self.deployment.longest_freeze]))
        server.resume()
        self._outage(began, now(), names)

    def restart(self):
        server, replicas, names = self._shard()
        self._crash_and_return(server, replicas, names, server.start, -math.inf, -math.inf)

    def snapshot_restart(self):
        server, replicas, names = self._shard()
        kept, snapshot, lost = now(), server.snapshot(), now()
        self._outage(kept, lost, names)  # The server serves nobody while it saves.
        time.sleep(2)
        self._crash_and_return(
            server, replicas, names, lambda: server.restart_from(snapshot), kept, lost
        )

    def silent_replica(self, count=1):
        """For long enough to end a hold with a ttl of 10 s, if it stopped the renewals."""
        primary, replicas, names = self._shard()
        self._silence(primary, replicas[:count], names)
        time.sleep(11)
        self.network.heal()

    def silent_replicas(self):
        self.silent_replica(count=None)

    def planned_failover(self):
        old, replicas, names = self._shard()
        began = now()
        self.deployment.plan_failover(replicas[0])
        self.deployment.await_successor(replicas)
        self._replaced(began, names)
        time.sleep(self.dice.choice([1, 6]))  # In which the old primary may still take writes.
        self.deployment.demote(old)

    def crash(self):
        old, replicas, names = self._shard()
        began = now()
        old.kill()
        self.deployment.await_successor(replicas)
        self._replaced(began, names)
        old.start()
        self.deployment.demote(old)

    def hang(self):
        old, replicas, names = self._shard()
        began = now()
        old.pause()
        self.deployment.await_successor(replicas)
        self._replaced(began, names)
        old.resume()
        self.deployment.demote(old)

    def partition(self):
        """The primary is on the minority side, with two workers, and a replica if it has two."""
        workers = self.dice.sample(list(self.world.hosts), 2)
        began = self._isolate_primary([self.world.hosts[each] for each in workers], [])
        self._replaced(began, None, frozenset(workers))

    def split(self):
        """A partition between the servers alone: every worker reaches both sides."""
        self._isolate_primary([], self.world.hosts.values())

    def lagging_failover(self):
        """The replica that is promoted has been silent for so long that nobody waits for it."""
        old, replicas, names = self._shard()
        kept = now()
        self._silence(old, replicas[:1], names)
        lost = now()
        time.sleep(LONGEST_BLOCK + 1)
        self.world.read_log()
        began = now()
        old.kill()
        self.harm.rollbacks.append(Rollback(kept, lost, now(), names))
        self.deployment.await_successor(replicas)
        self._replaced(began, names)
        self.network.heal()
        old.start()
        self.deployment.demote(old)

    def reshard(self):
        """Moves one shard's contended names to another, with half of the rest and all jobs.

        It records no harm, so nothing is excused. There is only one target, as two that take
        slots at once may choose the same epoch.
        """
        source, _, on_source = self._shard()
        others = [each for each in self.deployment.primaries() if each is not source]
        target, third = self.dice.sample(others, 2)
        on_third = self.deployment.names_on(third)
        uncontended = sorted(ALL_NAMES - {*NAMES.values()})
        names = self.dice.sample(uncontended, len(uncontended) // 2)
        # With the rounds to come, some names have their first use in each phase.
        names += job_names(now() - 1, now() + 3 * PHASE_TIME)
        batches = [[name for name in (*NAMES.values(), *names) if name in on_source]]
        batches += [[name for name in names if name in on_third]]
        migrate = self.deployment.group.migrate
        moves = [migrate(batch[0], target, along=batch) for batch in batches if batch]
        began, failed_before = now(), self.deployment.failed_scripts()
        for pause in (PHASE_TIME, PHASE_TIME, 0):  # Marked, then moved, then handed over.
            for move in moves:
                next(move, None)
            time.sleep(pause)
        # No history shows these: a release that fails is sent again in the background.
        if failed := self.deployment.failed_scripts() - failed_before:
            self.world.violations.append(f"script error: {failed} in the reshard at {began:.3f}")

    def _shard(self):
        primary = self.deployment.victim(self.dice)
        replicas = self.deployment.replicas_of(primary)
        self.dice.shuffle(replicas)
        return primary, replicas, self.deployment.names_on(primary)

    def _silence(self, primary, replicas, names):
        began = now()
        for replica in replicas:
            self.network.sever(primary, replica)
        self.harm.outages.append(Span(began, now(), names=names, recovery=LONGEST_BLOCK))
        # Grants that were confirmed before the silence may still be on their way at first.
        self.harm.resumptions.append(Span(began + 0.5, began + LONGEST_BLOCK, names=names))

    def _isolate_primary(self, companions, neutral):
        """Until it has been replaced, and for some time more. Returns when that began."""
        old, (promoted, *kept), names = self._shard()
        side = [old, *kept, *companions, *self.deployment.minority(self.dice)]
        began = now()
        self.network.partition(side, resets=self.dice.random() < 0.5, neutral=neutral)
        self.deployment.await_successor([promoted])
        self._replaced(began, names)
        time.sleep(LONGEST_BLOCK)  # By then the old primary's clients have had to decide.
        self.network.heal()
        self.deployment.demote(old)
        return began

    def _crash_and_return(self, server, replicas, names, start, kept, lost):
        self.world.read_log()
        began = now()
        server.kill()
        crashed = now()
        start()
        self.deployment.await_service(server)
        if not self.deployment.spare:
            self.harm.rollbacks.append(Rollback(kept, lost, crashed, names))
            self.harm.deafness.append(Span(crashed, now(), names=names))
        self._outage(began, now(), names, recovery=LONGEST_BLOCK if replicas else 0)

    def _replaced(self, began, names, workers=None):
        """The new primary can be found from now on."""
        self.harm.outages.append(span := Span(began, now(), workers, names, LONGEST_BLOCK))
        self.harm.deafness.append(span)

    def _outage(self, began, ended, names, recovery=0):
        if not self.deployment.spare:
            self.harm.outages.append(Span(began, ended, None, names, recovery))
