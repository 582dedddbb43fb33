"""Lends the terminal to a command. Only the foreground process group may read it."""

import contextlib
import os
import signal

from redlock_py.cli.guardian.descendants import signal_group


class Terminal:
    """The controlling terminal. Under cron there is none, and then nobody ever has it."""

    def __init__(self) -> None:
        self._fd = -1
        with contextlib.suppress(OSError):
            self._fd = os.open("/dev/tty", os.O_RDWR)

    @property
    def foreground(self) -> int | None:
        try:
            return os.tcgetpgrp(self._fd)
        except OSError:
            return None

    @property
    def ours(self) -> bool:
        return self.foreground == os.getpgrp()

    def give(self, group: int) -> None:
        # Asking for it from the background would otherwise stop us.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with contextlib.suppress(OSError):
            os.tcsetpgrp(self._fd, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def take_back(self, group: int) -> None:
        """From that group or a dead one, but never from a shell that has taken it meanwhile."""
        holder = self.foreground
        if holder and (holder == group or not signal_group(holder, 0)):
            self.give(os.getpgrp())

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
