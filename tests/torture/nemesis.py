"""Breaks one thing at a time, and mends it."""

import signal
import time

from tests.support import eventually
from tests.support.servers import ignoring_errors
from tests.torture.history import Fault
from tests.torture.world import PROXIED


class Nemesis:
    def __init__(self, world, dice):
        self.world, self.dice, self.faults = world, dice, []
        self._deck = []

    def strike(self):
        if not self._deck:  # Dealt from a deck, so that even a short run sees every kind.
            self._deck = [self.kill, self.pause, self.cut, self.lose_reply, self.stall, self.delay]
            self._deck += [self.black_hole, self.flush_scripts, self.freeze_server]
            self._deck += [self.fail_over if self.world.topology == "sentinel" else self.restart]
            self.dice.shuffle(self._deck)
        fault, began = self._deck.pop(), time.monotonic()
        worker = fault()
        if worker is not False:
            lossy = fault == self.restart and self.world.topology == "single"
            self.faults.append(Fault(fault.__name__, worker, began, time.monotonic(), lossy))

    def _while(self, long=1.3):
        """Mostly a moment, and sometimes longer than a lease."""
        time.sleep(self.dice.choice([0.05, 0.1, 0.3, long]))

    def _proxies(self):
        worker = self.dice.choice(PROXIED)
        proxies = self.world.proxies[worker]
        if self.world.topology == "quorum":
            proxies = self.dice.sample(proxies, self.dice.randint(1, 3))
        return worker, proxies

    def _server(self):
        world = self.world
        return (
            world.group.primary if world.topology == "sentinel" else self.dice.choice(world.servers)
        )

    def kill(self):
        worker = self.dice.choice(list(self.world.workers))
        self.world.kill(worker)
        self.world.start(worker)
        return worker

    def pause(self):
        worker = self.dice.choice(list(self.world.workers))
        self.world.workers[worker].send_signal(signal.SIGSTOP)
        self._while(long=self.dice.choice([1.3, 3.3]))
        self.world.workers[worker].send_signal(signal.SIGCONT)
        return worker

    def cut(self):
        worker, proxies = self._proxies()
        for proxy in proxies:
            proxy.cut()
        return worker

    def lose_reply(self, action="lose_reply"):
        worker, proxies = self._proxies()
        traps = [proxy.trap(action) for proxy in proxies]
        time.sleep(0.1)
        for trap in traps:
            trap.go.set()
        return worker

    def stall(self):
        return self.lose_reply("stall")

    def delay(self, **state):
        worker, proxies = self._proxies()
        for proxy in proxies:
            vars(proxy).update(state or {"delay": self.dice.choice([0.005, 0.06])})
        self._while()
        for proxy in proxies:
            proxy.heal()
        return worker

    def black_hole(self):
        return self.delay(silent=True)

    def flush_scripts(self):
        eventually(ignoring_errors(lambda: self._server().redis.script_flush()))

    def freeze_server(self):
        (server := self._server()).pause()
        self._while(long=0.3 if self.world.topology == "sentinel" else 1.3)
        server.resume()

    def restart(self):
        self._server().restart()

    def fail_over(self):
        group = self.world.group
        old = group.primary
        if not ignoring_errors(lambda: group.ready() and old.redis.info().get("slave0"))():
            return False  # The last one is not over yet.
        way = self.dice.choice(["kill", "pause", "ask"])
        if way == "ask":
            ask = group.sentinels[0].redis.execute_command
            if not ignoring_errors(lambda: ask("SENTINEL", "FAILOVER", group.SERVICE))():
                return False
        else:
            getattr(old, way)()
        eventually(lambda: group.primary is not old, 60)
        if way != "ask":
            old.start() if way == "kill" else old.resume()
