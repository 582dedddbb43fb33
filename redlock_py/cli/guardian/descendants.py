"""Finding and ending the processes that a command has started."""

import contextlib
import os
import signal
import time

PR_SET_CHILD_SUBREAPER = 36
POLL = 0.01  # No system call waits for a process group to empty.
KILL_PATIENCE = 0.5  # A process may be stuck in the kernel, or belong to another user.


def adopt_orphans() -> bool:
    """Become a subreaper, so that no descendant can leave our tree. Returns whether we did.

    We do not if we have children already, as after a shell's `exec`. Their orphans would come to
    us too, and nothing would tell those from the command's.
    """
    me = os.getpid()
    if not os.path.exists(f"/proc/self/task/{me}/children") or _children(me):
        return False
    try:
        import ctypes
    except ImportError:  # Python can be built without it.
        return False
    return not ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def signal_group(group: int, number: int) -> bool:
    """Whether anybody was there to be signalled."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


class Descendants:
    """A command's processes: our whole tree if we have adopted orphans, or else its group."""

    def __init__(self, group: int, adopted: bool) -> None:
        self._group, self._adopted = group, adopted

    def remain(self) -> bool:
        """Whether any is alive. It reaps the dead, and discards their statuses."""
        try:
            while os.waitpid(-1 if self._adopted else -self._group, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return not self._adopted and signal_group(self._group, 0)
        return True

    def end(self, grace: float) -> None:
        deadline = time.monotonic() + grace
        if grace > 0:  # A stopped process cannot clean up, but past the lease it must not run.
            self._signal(signal.SIGTERM, signal.SIGCONT)
        while self.remain():
            if time.monotonic() >= deadline:
                return self._kill()
            time.sleep(POLL)

    def _kill(self) -> None:
        """Go on for as long as new processes turn up, as any may fork just before its turn."""
        killed: set[int] = set()
        last_found = time.monotonic()
        while self.remain() and time.monotonic() < last_found + KILL_PATIENCE:
            if (found := self._signal(signal.SIGKILL)) - killed:
                killed, last_found = found, time.monotonic()
            else:
                time.sleep(POLL)

    def _signal(self, *numbers: int) -> set[int]:
        """Returns whom it reached."""
        if not self._adopted:
            return {self._group for number in numbers if signal_group(self._group, number)}
        # Listed first, to spare what a TERM handler starts in order to clean up.
        tree = [os.getpid()]
        for parent in tree:
            tree += _children(parent)
        members, reached = set(tree), set()
        # Parents first, or a script would see its step end and go on to the next one.
        for pid in dict.fromkeys(tree[1:]):
            with contextlib.suppress(OSError):
                if _parent(pid) in members:  # If not, it has ended and a stranger has its id.
                    for number in numbers:
                        os.kill(pid, number)
                    reached.add(pid)
        return reached


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):  # Any process or thread may end while we read.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                found += map(int, _read(f"/proc/{pid}/task/{thread}/children").split())
    return found


def _parent(pid: int) -> int:
    # The field before the state is the program's name, in brackets, and may hold anything.
    return int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1])


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()
