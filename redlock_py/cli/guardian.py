"""A process that ends a command's group when `redlock run` cannot, being killed or stopped.

It reads lines of `group ID` and `until TIME`, the end of the lease on the monotonic clock. It acts
at the end of its input, or when that time draws near. It is run as a bare script, so it may import
only the standard library.
"""

import contextlib
import fcntl
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time


def signal_group(group: int, number: int) -> bool:
    """Whether anybody was there to be signalled."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def await_group(group: int, timeout: float) -> bool:
    """Whether the group emptied in time. No system call waits for that."""
    deadline = time.monotonic() + timeout
    while True:
        with contextlib.suppress(ChildProcessError):  # Our own dead children count until reaped.
            while os.waitpid(-group, os.WNOHANG)[0]:
                pass
        if not signal_group(group, 0):
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.01)


def end_group(group: int, grace: float) -> None:
    signal_group(group, signal.SIGTERM)
    if grace > 0:  # A stopped process cannot clean up, but past the lease it must not run at all.
        signal_group(group, signal.SIGCONT)
    if not await_group(group, grace):
        signal_group(group, signal.SIGKILL)
        await_group(group, 0.1)  # Bounded, as a container may have nobody who reaps the dead.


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
    """`redlock run`'s side. It becomes readable, for `select`, when the guardian acts or dies."""

    def __init__(self, grace: float) -> None:
        self._tripwire = Tripwire()  # For when the guardian is killed together with us.
        # In a session of its own, whatever stops or kills our job passes it by.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, str(grace)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            pass_fds=[self._tripwire.held.fileno()],
        )
        assert self._process.stdin and self._process.stdout
        self._orders, self._reports = self._process.stdin.fileno(), self._process.stdout.fileno()

    def fileno(self) -> int:
        return self._reports

    def watch(self, group: int) -> None:
        self._tripwire.aim(group)
        self._tell(f"group {group}\n")

    def allow_until(self, deadline: float) -> None:
        self._tell(f"until {deadline}\n")

    @property
    def alarmed(self) -> bool:
        return bool(select.select([self], [], [], 0)[0])

    def alarm(self) -> str:
        """Why it is `alarmed`."""
        if os.read(self._reports, 1):
            return "its lease was not renewed in time (server unreachable, or redlock stopped)"
        return "the process that guards the command was killed"

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()
        self._tripwire.close()

    def _tell(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # `alarm` reports that.
            os.write(self._orders, line.encode())


def _guard(grace: float) -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # A service manager signals every process it has.
    group, deadline, unread = 0, math.inf, b""
    while True:
        # Begin early by the grace, so that the command is dead before anybody else has the lock.
        timeout = max(deadline - grace - time.monotonic(), 0) if group else math.inf
        if not select.select([0], [], [], None if timeout == math.inf else timeout)[0]:
            break
        if not (data := os.read(0, 4096)):
            break
        *lines, unread = (unread + data).split(b"\n")
        for word, value in map(bytes.split, lines):
            if word == b"group":
                group = int(value)
            else:
                deadline = float(value)
    with contextlib.suppress(BrokenPipeError):
        os.write(1, b"!")
    if group:
        end_group(group, min(grace, deadline - time.monotonic()))


if __name__ == "__main__":
    _guard(float(sys.argv[1]))
