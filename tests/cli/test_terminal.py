"""`redlock run`, typed at a real shell on a pseudo-terminal."""

import os
import re
import select
import shlex
import shutil
import sys

import pytest

from redlock_py import Client
from tests.cli.test_command_line import REDLOCK, Command
from tests.conftest import require
from tests.support import eventually
from tests.support.servers import HOST, free_port

RUN = f"{shlex.join(REDLOCK)} run job"
# The arithmetic tells what a command prints from the terminal's echo of what was typed.
ASK = """sh -c 'echo ready$((1+1)); read word </dev/tty; echo "got:$word"'"""
STATUS = "echo status=$?."
CTRL_C, CTRL_Z = "\x03", "\x1a"
LOGIN = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


class Screen:
    def __init__(self, cleanup, url, *program):
        self._fd, theirs = os.openpty()
        self.unread = ""
        self.process = cleanup.enter_context(
            Command(
                *program,
                program=[sys.executable, "-c", LOGIN],
                env={"REDLOCK_URL": url, "PS1": "prompt> ", "TERM": "dumb", "HISTFILE": ""},
                stdin=theirs,
            )
        )
        os.close(theirs)
        cleanup.callback(os.close, self._fd)  # A hang-up, which ends the shell's jobs.

    def type(self, keys):
        os.write(self._fd, keys.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self._fd], [], [], 30)[0], f"no {pattern!r} in {self.unread!r}"
            self.unread += os.read(self._fd, 4096).decode()
        self.unread = self.unread[found.end() :]
        return found

    def status(self):
        self.expect("prompt> ")
        self.type(f"{STATUS}\n")
        return int(self.expect(r"status=(\d+)\.")[1])


@pytest.fixture
def shell(server, cleanup):
    require(shutil.which("bash"), "no bash: apt install bash")
    screen = Screen(cleanup, server.url, "bash", "--norc", "--noediting", "-bi")
    screen.expect("prompt> ")
    return screen


def test_it_says_whom_it_waits_for_and_the_command_then_reads_the_terminal(shell, server):
    with Client(server.url) as client, client.lock("job"):
        shell.type(f"{RUN} -- {ASK}\n")
        shell.expect(f"waiting for lock 'job', held by .* pid {os.getpid()} ")
    shell.expect("ready2")
    shell.type("hello\n")
    shell.expect("got:hello")
    assert shell.status() == 0


def test_once_within_says_what_it_waits_for_and_why_it_skips(shell, server):
    with Client(server.url) as client, client.once("job", 60):
        shell.type(f"{RUN} --once-within 1m -w 1m -- false\n")
        shell.expect(f"waiting for lock 'job', held by .* pid {os.getpid()} ")
    shell.expect("skipped, as 'job'")
    assert shell.status() == 0


def test_once_within_says_that_it_cannot_reach_the_server(shell):
    shell.type(f"{RUN} --url redis://{HOST}:{free_port()} --once-within 1m -- true\n")
    shell.expect("still trying: .*cannot reach")
    shell.type(CTRL_C)
    assert shell.status() == 130


def test_a_calling_script_gets_the_terminal_back_whether_or_not_the_command_starts(shell):
    script = f"{RUN} -- true; {RUN} -- /missing; echo ready$((1+1)); read word; echo got:$word"
    shell.type(f"sh -c {shlex.quote(script)}\n")
    shell.expect("ready2")
    shell.type("hello\n")
    shell.expect("got:hello")


def test_a_command_in_a_pipeline_can_prompt(shell):
    shell.type(f"{RUN} -- {ASK} | cat\n")
    shell.expect("ready2")
    shell.type("hello\n")
    shell.expect("got:hello")
    assert shell.status() == 0


def test_a_pager_after_the_command_keeps_the_terminal(shell):
    shell.type(f"{RUN} -- yes | (read first; {ASK})\n")
    shell.expect("ready2")
    shell.type("hello\n")
    shell.expect("got:hello")


def test_ctrl_c_ends_the_command_and_the_script_around_it(shell, server):
    script = f"while true; do {RUN} -- {ASK}; done"
    shell.type(f"bash -c {shlex.quote(script)}\n")
    shell.expect("ready2")
    shell.type(CTRL_C)
    assert shell.status() == 130
    with Client(server.url) as client:
        assert client.inspect("job") is None


@pytest.mark.parametrize("tail", ["", " | cat"])
def test_ctrl_z_gives_the_prompt_back_and_fg_resumes(shell, tail):
    twice = """sh -c 'read first; echo ready$first; read word; echo "got:$word"'"""
    shell.type(f"{RUN} -- {twice}{tail}\n2\n")
    shell.expect("ready2")
    shell.type(CTRL_Z)
    shell.expect("Stopped")
    shell.type("fg\nhello\n")
    shell.expect("got:hello")
    assert shell.status() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ctrl_z_also_stops_a_command_that_never_had_the_terminal(shell):
    shell.type(f"{RUN} -- sh -c 'echo pid=$$.; exec sleep 100' </dev/null\n")
    pid = shell.expect(r"pid=(\d+)\.")[1]
    shell.type(CTRL_Z)
    shell.expect("Stopped")
    with open(f"/proc/{pid}/status") as status:
        assert "(stopped)" in status.read()
    shell.type("kill %1\n")
    shell.expect("Exit 143")


def test_a_background_command_that_reads_stops_until_fg(shell):
    shell.type(f"{RUN} -- {ASK} &\n")
    shell.expect("Stopped")
    shell.type("fg\nhello\n")
    shell.expect("got:hello")


def test_a_command_suspended_past_its_lease_is_not_resumed(shell, server):
    shell.type(f"{RUN} --ttl 2 -- {ASK}\n")
    shell.expect("ready2")
    shell.type(CTRL_Z)
    shell.expect("Stopped")
    with Client(server.url) as client:
        eventually(lambda: client.inspect("job") is None)
    shell.type("fg\n")
    shell.expect("was lost")
    assert shell.status() == 79


def test_ctrl_z_without_a_shell_to_return_to_does_not_hang(server, cleanup):
    screen = Screen(cleanup, server.url, *shlex.split(f"{RUN} -- {ASK}"))
    screen.expect("ready2")
    screen.type(CTRL_Z)
    screen.expect(r"\^Z")
    screen.type("hello\n")
    screen.expect("got:hello")
    assert screen.process.wait(30) == 0
