"""The guardian's own process. It alone starts, signals and ends the command's processes.

It and `redlock run` exchange pairs of a word and a value. It takes these orders:

    plan     The fields of a `Plan`. This comes first.
    until    The end of the lease, on the monotonic clock.
    start    The fencing token.
    signal   A signal for the command's process group.
    end      End the command now. The end of the input means the same.

It makes these reports, and exits once no process of the command's is left:

    ready      The process group that the command will have.
    unstarted  The `OSError` that kept the command from starting.
    stopped    The signal that stopped the command.
    exited     The command's exit code, or minus the signal that ended it.
    ending     Which deadline has passed: `lease`, `max_hold` or `leftovers`.
"""

import contextlib
import marshal
import math
import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

from . import program
from .descendants import POLL, Descendants, adopt_orphans, signal_group

LONGEST_SLEEP = 3600.0  # `select` takes neither infinity nor very large numbers.
KILL_TIME = 0.1  # The share of a grace that is set aside for KILL to reach every process.


class Plan(NamedTuple):
    """What the guardian is told before the lock is taken."""

    command: list[bytes]
    environment: dict[bytes, bytes]
    grace: float
    max_hold: float


def main() -> None:
    # A service manager signals every process that it has. Blocking, unlike ignoring, leaves the
    # caller's dispositions for the command to inherit.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    channel, tripwire = map(int, sys.argv[1:])
    for descriptor in (channel, tripwire):
        os.set_inheritable(descriptor, False)
    redlock = Connection(channel)
    try:
        plan = Plan(*redlock.recv()[1])
    except (EOFError, OSError):
        return
    _Guard(redlock, plan, mask).run()
    os._exit(0)  # The lock is held until we are gone, so skip the interpreter's clean-up.


class _Guard:
    """Watches over one command."""

    def __init__(self, redlock: Connection, plan: Plan, mask: Iterable[int]) -> None:
        self._redlock, self._plan = redlock, plan
        self._kill_by = math.inf
        self._deadlines: dict[str, float] = {}  # When to end the command, by the reason for it.
        self._started = self._exited = False

        self._wakeups, doorbell = os.pipe()
        os.set_blocking(doorbell, False)
        signal.set_wakeup_fd(doorbell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

        # The command's process is made now, so that little can fail once the lock is taken.
        adopted = adopt_orphans()
        start, self._start_pipe = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            self._become_command(start, mask)
        os.setpgid(self._pid, self._pid)
        self._descendants = Descendants(self._pid, adopted)

    def run(self) -> None:
        self._report("ready", self._pid)
        with contextlib.suppress(EOFError, OSError):  # `redlock` has been killed.
            self._watch()
        os.close(self._start_pipe)
        if self._busy():
            self._descendants.end(min(self._plan.grace, self._kill_by - time.monotonic()))

    def _become_command(self, start: int, mask: Iterable[int]) -> NoReturn:
        try:
            os.close(self._start_pipe)
            if variables := os.read(start, 65536):
                # Undo what Python does as it starts.
                for number in (signal.SIGPIPE, signal.SIGXFSZ):
                    signal.signal(number, signal.SIG_DFL)
                if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
                    signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                environment = self._plan.environment | marshal.loads(variables)
                program.execute(self._plan.command, environment)
        except OSError as error:
            self._report("unstarted", error)
        finally:
            os._exit(1)

    def _busy(self) -> bool:
        return not self._exited or self._descendants.remain()

    def _watch(self) -> None:
        """Returns when it is time to end whatever is left."""
        while self._busy():
            now = time.monotonic()
            longest = POLL if self._exited else LONGEST_SLEEP
            sleep = max(min([longest, *(each - now for each in self._deadlines.values())]), 0)
            ready = select.select([self._redlock.fileno(), self._wakeups], [], [], sleep)[0]
            if self._wakeups in ready:
                os.read(self._wakeups, 4096)
                self._reap()
            # The lease may have been renewed while we slept, but nothing starts or resumes late.
            orders = self._read_orders()
            for reason, deadline in self._deadlines.items():
                if deadline <= time.monotonic() and self._busy():
                    return self._report("ending", reason)
            for order, value in orders:
                if order == "end":
                    return
                if not self._exited:  # Else its process id is free, and may be a stranger's.
                    self._obey(order, value)

    def _read_orders(self) -> list[tuple[str, Any]]:
        """Note what is said of the lease, and return the other orders."""
        orders, grace = [], self._plan.grace
        while self._redlock.poll():
            order, value = self._redlock.recv()
            if order == "until":
                # Begin early, so that the command is dead before anybody else has the lock.
                self._kill_by = value - KILL_TIME * grace
                self._deadlines["lease"] = self._kill_by - grace
            else:
                orders.append((order, value))
        return orders

    def _obey(self, order: str, value: Any) -> None:
        if order == "signal":
            signal_group(self._pid, value)
        else:
            self._deadlines["max_hold"] = time.monotonic() + self._plan.max_hold
            self._started = True
            signal_group(self._pid, signal.SIGCONT)  # Somebody may have stopped it as it waited.
            os.write(self._start_pipe, marshal.dumps(value))

    def _reap(self) -> None:
        while not self._exited:
            pid, state = os.waitpid(-1, os.WNOHANG | (os.WUNTRACED if self._started else 0))
            if not pid:
                return
            if pid != self._pid:
                continue
            if not os.WIFSTOPPED(state):
                self._exited = True
                # Allow for a `tee` that is still writing.
                self._deadlines["leftovers"] = time.monotonic() + self._plan.grace
                self._report("exited", os.waitstatus_to_exitcode(state))
            elif select.select([], [self._redlock], [], 0)[1]:  # `redlock` may not be reading.
                self._report("stopped", os.WSTOPSIG(state))

    def _report(self, word: str, value: object) -> None:
        with contextlib.suppress(OSError):
            self._redlock.send((word, value))
