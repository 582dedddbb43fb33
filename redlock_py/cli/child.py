"""A command in a process group of its own, which behaves as if it were still in ours."""

import contextlib
import os
import select
import signal
from collections.abc import Callable

from redlock_py.cli import status
from redlock_py.cli.guardian.handle import Guardian
from redlock_py.cli.terminal import Terminal

ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
PASSED_ON = (*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH)
WANTS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)


class Child:
    """Takes over this process's signals for good: the program ends when its job has."""

    def __init__(self, terminal: Terminal, guardian: Guardian) -> None:
        self.status: int | None = None  # As a shell would give it, if it exited by itself.
        self.ended_for: str | None = None  # The deadline at which the guardian ended it, if any.
        self.interrupted = False  # Whether Ctrl-C ended it.
        self.unseen_interrupt = False  # If so, whether the rest of our own group missed that.
        self._terminal, self._guardian, self._group = terminal, guardian, guardian.group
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

    def start(self, variables: dict[bytes, bytes]) -> None:
        if self._interactive and self._terminal.ours:
            self._terminal.give(self._group)
        self._guardian.start(variables)

    def wake(self) -> None:
        """Have `wait` look at its condition. For any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._doorbell, b"\0")

    def wait(self, give_up: Callable[[], object]) -> None:
        """Until the guardian is gone, or `give_up()`. `OSError` if the command could not start."""
        while True:
            ready = select.select([self._events, self._guardian.fileno()], [], [])[0]
            if give_up():  # First, so that `fg` does not resume a command that lost its lock.
                return
            if self._events in ready:
                for number in os.read(self._events, 512):
                    self._pass_on(number)
                continue
            match self._guardian.hear():
                case "unstarted", error:
                    self._guardian.started = False
                    raise error
                case "stopped", number:
                    self._follow_stop(number)
                case "exited", code:
                    self._exited(code)
                case "ending", reason:
                    self.ended_for = reason
                case _:
                    return

    def _exited(self, code: int) -> None:
        if code == -signal.SIGINT:
            seen = signal.SIGINT in self._received
            self.unseen_interrupt = not seen and self._terminal.foreground == self._group
            self.interrupted = seen or self.unseen_interrupt
        self.status = code if code >= 0 else status.of_signal(-code)

    def _signal(self, number: int) -> None:
        self._guardian.tell("signal", number)

    def _pass_on(self, number: int) -> None:
        self._received.add(number)
        if number == signal.SIGCHLD:
            self._guardian.resume()
        elif number == signal.SIGCONT:
            self._resume()
        elif number in (*PASSED_ON, signal.SIGTSTP):
            self._signal(number)
            if number in ENDING:  # A stopped command would not act on it.
                self._signal(signal.SIGCONT)

    def _resume(self) -> None:
        self._received.discard(signal.SIGTSTP)
        if self._interactive and self._terminal.ours:
            self._terminal.give(self._group)
        self._signal(signal.SIGCONT)

    def _follow_stop(self, number: int) -> None:
        """A shell sees only us, so we stop when the command does, or it would never prompt."""
        if signal.SIGTSTP in self._received:
            self._suspend(os.getpid(), signal.SIGTSTP)
        elif number in WANTS_TERMINAL and self._terminal.foreground in (os.getpgrp(), self._group):
            self._terminal.give(self._group)
            self._signal(signal.SIGCONT)
        elif number in WANTS_TERMINAL and self._terminal.foreground:
            self._suspend(0, number)
        elif self._terminal.foreground == self._group:
            self._suspend(0, signal.SIGTSTP)

    def _suspend(self, target: int, number: int) -> None:
        """Stop this process, or with a `target` of 0 its whole group, as the terminal would."""
        self._terminal.take_back(self._group)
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
                self._signal(signal.SIGHUP)
            heard += bytes([signal.SIGCONT])
        os.write(self._doorbell, heard)  # For `wait`, which checks the lock before it resumes.
