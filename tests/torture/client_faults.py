"""Faults that strike one worker, or its connections. Each returns the worker."""

import signal
import time
from time import monotonic as now

from tests.torture.harm import Span


class ClientFaults:
    KINDS = (
        *("kill", "pause", "cut", "lose_reply", "stall", "late_write", "job_request"),
        *("delay", "black_hole"),
    )

    def __init__(self, world, dice, harm):
        self.world, self.dice, self.harm = world, dice, harm

    def kill(self):
        worker, began = self.dice.choice(list(self.world.workers)), now()
        self.world.kill(worker)
        self.harm.outages.append(since(began, worker))
        self.world.start(worker)
        return worker

    def pause(self):
        worker, began = self.dice.choice(list(self.world.workers)), now()
        self.world.workers[worker].send_signal(signal.SIGSTOP)
        self._wait(long=self.dice.choice([1.3, 3.3]))
        self.world.workers[worker].send_signal(signal.SIGCONT)
        self.harm.outages.append(since(began, worker))
        return worker

    def cut(self):
        (worker, proxies), began = self._proxies(), now()
        for proxy in proxies:
            proxy.cut()
        self.harm.deafness.append(since(began, worker))
        return worker

    def lose_reply(self):
        return self._trap("lose_reply", b"EVALSHA")

    def stall(self):
        return self._trap("stall", b"EVALSHA")

    def late_write(self):
        """A hold's first fenced write arrives after its second."""
        return self._trap("stall", b" first\r\n")

    def job_request(self):
        """Strikes one step of a job, which the other traps seldom do among so many locks."""
        action = self.dice.choice(["lose_reply", "stall"])
        marker = self.dice.choice([b"{once:", b"{once:", b"{latch:", b"{transfer:"])
        return self._trap(action, marker, skip=self.dice.randrange(3))

    def delay(self):
        worker, proxies = self._proxies()
        for proxy in proxies:
            proxy.delay = self.dice.choice([0.005, 0.06])
        self._wait()
        for proxy in proxies:
            proxy.heal()
        return worker

    def black_hole(self):
        (worker, proxies), began = self._proxies(), now()
        deployment = self.world.deployment
        # A quorum's server that has just restarted has no vote either.
        failed = len(proxies) + bool(deployment.spare and not deployment.whole())
        for proxy in proxies:
            proxy.silent = True
        self._wait()
        healing = now()
        for proxy in proxies:
            proxy.heal()  # This cuts the connections.
        self.harm.deafness.append(since(healing, worker))
        if failed > deployment.spare:
            self.harm.outages.append(since(began, worker))
        return worker

    def _trap(self, action, marker, skip=0):
        worker, proxies = self._proxies()
        traps, end = [proxy.trap(action, marker, skip) for proxy in proxies], now() + 1
        while now() < end and not any(trap.sprung.is_set() for trap in traps):
            time.sleep(0.01)
        time.sleep(0.1)
        for proxy in proxies:
            proxy.disarm()
        return worker

    def _wait(self, long=1.3):
        """Mostly a moment, and sometimes longer than a lease."""
        time.sleep(self.dice.choice([0.05, 0.1, 0.3, long]))

    def _proxies(self):
        worker = self.dice.choice(list(self.world.hosts))
        proxies = list(dict.fromkeys(self.world.hosts[worker].proxies.values()))
        if spare := self.world.deployment.spare:
            proxies = self.dice.sample(proxies, self.dice.randint(1, spare + 1))
        return worker, proxies


def since(began, worker):
    return Span(began, now(), frozenset([worker]))
