"""A command in a process group of its own, which behaves as if it were still in ours."""

import contextlib
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from redlock_py.cli import status
from redlock_py.cli.guardian import Guardian, signal_group
from redlock_py.cli.terminal import Terminal

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
PASSED_ON = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH)
WANTS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)
PR_SET_CHILD_SUBREAPER = 36


class Child:
    """Takes over this process's signals for good: the program ends when its job has."""

    def __init__(self, terminal: Terminal, guardian: Guardian) -> None:
        self.group: int | None = None
        self.interrupted = False  # Whether Ctrl-C ended it.
        self.unseen_interrupt = False  # If so, whether the rest of our own group missed that.
        self._terminal, self._guardian = terminal, guardian
        self._received: set[int] = set()
        # In a pipeline a pager may need the terminal, so the command gets it only when it asks.
        self._interactive = os.isatty(0) and os.isatty(1)

        # Through a pipe, because any of the library's threads may be the one that a signal wakes.
        self._events, self._doorbell = os.pipe()
        os.set_blocking(self._doorbell, False)
        signal.set_wakeup_fd(self._doorbell, warn_on_full_buffer=False)
        # What our caller ignores, as nohup does, the command inherits as ignored.
        heeded = [n for n in (*PASSED_ON, signal.SIGTSTP) if signal.getsignal(n) != signal.SIG_IGN]
        for number in (*heeded, signal.SIGCHLD, signal.SIGCONT):
            signal.signal(number, lambda *_: None)

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        _adopt_orphans()
        lend = self._interactive and self._terminal.ours

        def before_exec() -> None:
            # Done by the child, so that the command never runs unguarded, whenever we are killed.
            self._guardian.watch(os.getpid())
            if lend:
                self._terminal.give(os.getpid())

        try:
            # Kept, or its finaliser could reap the command. Descriptors pass on, as for `<(...)`.
            self._process = subprocess.Popen(
                command, env=environment, process_group=0, preexec_fn=before_exec, close_fds=False
            )
        except OSError as error:
            missing = isinstance(error, FileNotFoundError) or not command[0]
            raise status.Failure(
                f"cannot run {command[0]!r}: {'not found' if missing else error.strerror}",
                status.NOT_FOUND if missing else status.NOT_EXECUTABLE,
            ) from None
        self.group = self._process.pid

    def wake(self) -> None:
        """Have `wait` look at its condition. For any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._doorbell, b"\0")

    def wait(self, give_up: Callable[[], object]) -> int | None:
        """The command's status as a shell would give it, or `None` once `give_up()` is true."""
        assert self.group
        while True:
            ready = select.select([self._events, self._guardian.fileno()], [], [])[0]
            if give_up():  # First, so that `fg` does not resume a command that lost its lock.
                return None
            if self._events in ready:
                for number in os.read(self._events, 512):
                    self._pass_on(self.group, number)
            while (change := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, state = change
                if pid == self.group and os.WIFSTOPPED(state):
                    self._follow_stop(self.group, os.WSTOPSIG(state))
                elif pid == self.group:
                    return self._ended(os.waitstatus_to_exitcode(state))

    def _ended(self, code: int) -> int:
        self._process.returncode = code
        if code == -signal.SIGINT:
            seen = signal.SIGINT in self._received
            self.unseen_interrupt = not seen and self._terminal.foreground == self.group
            self.interrupted = seen or self.unseen_interrupt
        return code if code >= 0 else status.of_signal(-code)

    def _pass_on(self, group: int, number: int) -> None:
        self._received.add(number)
        if number == signal.SIGCONT:
            self._resume(group)
        elif number in (*PASSED_ON, signal.SIGTSTP):
            signal_group(group, number)
            if number in ENDING:  # A stopped command would not act on it.
                signal_group(group, signal.SIGCONT)

    def _resume(self, group: int) -> None:
        self._received.discard(signal.SIGTSTP)
        if self._interactive and self._terminal.ours:
            self._terminal.give(group)
        signal_group(group, signal.SIGCONT)

    def _follow_stop(self, group: int, number: int) -> None:
        """A shell sees only us, so we stop when the command does, or it would never prompt."""
        if signal.SIGTSTP in self._received:
            self._suspend(group, os.getpid(), signal.SIGTSTP)
        elif number in WANTS_TERMINAL and self._terminal.foreground in (os.getpgrp(), group):
            self._terminal.give(group)
            signal_group(group, signal.SIGCONT)
        elif number in WANTS_TERMINAL and self._terminal.foreground:
            self._suspend(group, 0, number)
        elif self._terminal.foreground == group:
            self._suspend(group, 0, signal.SIGTSTP)

    def _suspend(self, group: int, target: int, number: int) -> None:
        """Stop this process, or with a `target` of 0 its whole group, as the terminal would."""
        self._terminal.take_back(group)
        handler = signal.signal(number, signal.SIG_DFL)
        os.kill(target, number)
        signal.signal(number, handler)
        heard = b""
        while signal.SIGCONT not in heard and select.select([self._events], [], [], 0.5)[0]:
            heard += os.read(self._events, 512)
        if signal.SIGCONT not in heard:
            # We never stopped: the kernel does not stop a job that has no shell to resume it.
            # Nobody will give that job the terminal either.
            if number in WANTS_TERMINAL:
                signal_group(group, signal.SIGHUP)
            heard += bytes([signal.SIGCONT])
        os.write(self._doorbell, heard)  # For `wait`, which checks the lock before it resumes.


def _adopt_orphans() -> None:
    """Until a slow or absent init reaped them, the group's dead would look alive."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):  # Python can be built without ctypes.
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
