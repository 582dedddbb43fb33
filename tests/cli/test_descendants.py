"""On Linux, no process that the command starts outlives the hold, and no other is touched."""

import os
import select
import signal
import sys
from pathlib import Path

import pytest

from redlock_py import Client
from tests.cli.test_command_line import REDLOCK, Command
from tests.support import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do this")

# Each of these leaves the process group, writes a byte to the FIFO, and keeps that open for life.
ESCAPERS = """
exec 9>alive >/dev/null 2>&1
timeout 60 sh -c 'printf t >&9; sleep 60' &
setsid sh -c 'trap "touch warned; exit" TERM; printf s >&9; sleep 60 & wait' &
(setsid sh -c '(trap "" TERM; printf d >&9; exec sleep 60) &' &)
bash -c 'set -m; (printf j >&9; sleep 60) & wait' &
setsid sh -c 'printf z >&9; kill -STOP $$' &
setsid sh -c 'trap "" TERM; hop() { [ -p alive ] && sleep 0.01 && hop & }; printf f >&9; hop' &
echo $PPID >guardian; printf p >&9
read go
"""


def kill_guardian(command, client, folder, number=signal.SIGKILL):
    os.kill(int((folder / "guardian").read_text()), number)


def stop_guardian_and_exit(command, client, folder):
    kill_guardian(command, client, folder, signal.SIGSTOP)
    command.stdin.close()


ENDINGS = {
    "the command exits": (lambda command, *_: command.stdin.close(), 1),
    "redlock gets TERM": (lambda command, *_: command.terminate(), 143),
    "redlock is killed": (lambda command, *_: command.kill(), -9),
    "redlock is stopped": (lambda command, *_: command.send_signal(signal.SIGSTOP), 79),
    "the guardian is killed": (kill_guardian, 79),
    "the guardian is stopped": (stop_guardian_and_exit, 1),
    "a forced release": (lambda _, client, __: client.force_release("job"), 79),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_no_descendant_outlives_the_hold(server, cleanup, tmp_path, ending):
    end, status = ENDINGS[ending]
    os.mkfifo(fifo := tmp_path / "alive")
    cleanup.callback(fifo.unlink)
    cleanup.callback(os.close, alive := os.open(fifo, os.O_RDONLY | os.O_NONBLOCK))
    client = cleanup.enter_context(Client(server.url))
    words = ("run", "job", "--url", server.url, "--ttl", "2", "--", "sh", "-c", ESCAPERS)
    command = cleanup.enter_context(Command(*words, cwd=tmp_path))
    for _ in "tsdjzfp":
        assert select.select([alive], [], [], 30)[0] and os.read(alive, 1)

    end(command, client, tmp_path)
    if ending == "a forced release":  # The lock is free before the holder can know.
        command.wait(30)
    with client.lock("job", timeout=30):
        assert select.select([alive], [], [], 0)[0], "a descendant still has the FIFO open"
    assert (tmp_path / "warned").exists()
    command.send_signal(signal.SIGCONT)
    assert command.wait(30) == status


@pytest.mark.parametrize("last_words", ["exit", "kill -KILL $PPID; wait"])
def test_children_from_before_the_exec_and_their_orphans_are_spared(server, tmp_path, last_words):
    # One child stays, and the other leaves an orphan while the command runs.
    before = """
        exec 8<&0
        (cat <&8; echo child) &
        (until [ -e begun ]; do sleep 0.01; done; ( (cat <&8; echo orphan) & ); touch made) &
        exec "$@"
    """
    script = f"sleep 100 & touch begun; until [ -e made ]; do sleep 0.01; done; {last_words}"
    words = ("run", "job", "--url", server.url, "--ttl", "2", "--", "sh", "-c", script)
    with Command(*words, program=["sh", "-c", before, "sh", *REDLOCK], cwd=tmp_path) as command:
        command.wait(30)
        command.finish()  # Closes stdin, and would time out if `sleep` had been spared too.
    assert sorted(command.output.split()) == ["child", "orphan"]


@pytest.mark.parametrize("depth", [1, 2], ids=["the guardian", "the command's process"])
def test_a_helper_that_was_stopped_during_the_wait_is_resumed(server, cleanup, depth):
    client = cleanup.enter_context(Client(server.url))
    with client.lock("job"):
        command = cleanup.enter_context(Command("run", "job", "--url", server.url, "--", "true"))
        eventually(lambda: client.inspect("job").waiters)
        pid = command.pid
        for _ in range(depth):
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
        os.kill(pid, signal.SIGSTOP)
        eventually(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
    assert command.wait(10) == 0
