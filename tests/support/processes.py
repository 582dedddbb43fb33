"""Real processes that use the library, for tests that kill or pause them."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

# redis-py imports OpenTelemetry's SDK if it is installed, which takes a sixth of each start.
_PATH = [str(Path(__file__).with_name("without_otel")), os.environ.get("PYTHONPATH")]
WITHOUT_OTEL = {"PYTHONPATH": os.pathsep.join(filter(None, _PATH))}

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
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(command, env=os.environ | WITHOUT_OTEL, text=True, **pipes)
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
