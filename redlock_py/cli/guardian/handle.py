"""`redlock run`'s side of the guardian."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import sys
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from .descendants import Descendants, adopt_orphans
from .main import Plan

# The path is not among the arguments, so that `pkill -f redlock` does not match it.
_LOAD = (
    "import os, sys; sys.path.append(os.environ['GUARDIAN_PATH']); "
    "from guardian.main import main; main()"
)


class Tripwire:
    """Has Linux kill a process group once every process that has `held` is gone.

    When `held` closes, its peer raises the I/O signal, which is set to `SIGKILL` for the group.
    The peer has to be open at that moment. It is kept in flight, as an unread message to `held`,
    so the command inherits nothing and cannot close it.
    """

    def __init__(self) -> None:
        self.held, self._peer = socket.socketpair()

    def aim(self, group: int) -> None:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # A sandbox may refuse.
                socket.send_fds(self._peer, [b"."], [self._peer.fileno()])
                fcntl.fcntl(self._peer, fcntl.F_SETOWN, -group)
                fcntl.fcntl(self._peer, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(self._peer, fcntl.F_SETFL, os.O_ASYNC)

    def close(self) -> None:
        self._peer.close()
        self.held.close()


class Guardian:
    """A guardian with a command that is ready to start. `select` shows when it has a report."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.started = False  # Whether the command may have begun.
        self._adopted = adopt_orphans()  # For when the guardian is killed.
        self._tripwire = Tripwire()  # For when it is killed together with us.
        self._channel, theirs = Pipe()
        with theirs:
            descriptors = (theirs.fileno(), self._tripwire.held.fileno())
            for descriptor in descriptors:
                os.set_inheritable(descriptor, True)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _LOAD, *map(str, descriptors)],
                env=os.environ | {"GUARDIAN_PATH": str(Path(__file__).parents[1])},
                close_fds=False,  # The caller's descriptors are for the command, as with `<(...)`.
                process_group=0,  # Whatever stops or kills our job passes it by.
            )
        self.tell("plan", tuple(plan))
        word, self.group = self.hear()
        if word != "ready":
            raise ChildProcessError("the process that guards the command did not start")
        self._tripwire.aim(self.group)

    def fileno(self) -> int:
        return self._channel.fileno()

    def tell(self, order: str, value: object = None) -> None:
        with contextlib.suppress(OSError):  # `hear` reports that it is gone.
            self._channel.send((order, value))

    def hear(self) -> tuple[str, Any]:
        """Wait for its next report. After the last one comes `gone`."""
        try:
            word, value = self._channel.recv()
        except (EOFError, OSError):
            return "gone", None
        return word, value

    def start(self, variables: dict[bytes, bytes]) -> None:
        if self._channel.poll():
            raise ChildProcessError("the command was not started, as its guardian was killed")
        self.started = True
        self.resume()
        self.tell("start", variables)

    def resume(self) -> None:
        """In case somebody has stopped it."""
        self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        """End the command's processes, and wait until they are gone."""
        if self._channel.closed:
            return
        self.resume()
        self.tell("end")
        if self._process.wait() and self.started:
            Descendants(self.group, self._adopted).end(self.plan.grace)
        self._channel.close()
        self._tripwire.close()
