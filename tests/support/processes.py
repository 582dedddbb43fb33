"""Real processes that use the library, for tests that kill or pause them."""

import signal
import subprocess
import sys
import textwrap

AS_UWSGI_MASTER = (
    "sys.modules['uwsgi'] = type('uwsgi', (), dict(masterpid=os.getpid, worker_id=lambda: 0))"
)
PRELUDE = """
import os, sys, threading, time
import redlock_py
from redlock_py import *
URL = sys.argv[1]
client = Client(URL)
def say(*words): print(*words, flush=True)
def idle(): return sys.stdin.readline()
"""


class Program:
    """Runs `code` with `client`, `say(...)` to report a line, and `idle()` to await `proceed`."""

    def __init__(self, url, code, prelude=PRELUDE, flags=()):
        command = [sys.executable, *flags, "-c", prelude + textwrap.dedent(code), url]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self.pid = self.process.pid

    def hear(self):
        line = self.process.stdout.readline()
        assert line, f"the program ended: {self.process.stderr.read()}"
        return line.strip()

    def proceed(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self):
        """Its remaining lines. It must succeed, and leave what it wrote to stderr in `errors`."""
        self.process.stdin.close()
        output, self.errors = self.process.stdout.read(), self.process.stderr.read()
        assert self.process.wait() == 0, self.errors
        return output.splitlines()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        with self.process:
            self.kill()
