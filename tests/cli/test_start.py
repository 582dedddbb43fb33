"""The command starts as it would have without `redlock`."""

import subprocess
import sys

import pytest

from redlock_py import Client
from tests.cli.test_command_line import REDLOCK, assert_fails, redlock

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def script(path, content, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return str(path)


@linux
@pytest.mark.parametrize("locale", [{}, {b"LC_CTYPE": b"C"}, {b"LC_CTYPE": b"C.UTF-8"}])
def test_the_environment_and_arguments_are_unchanged_but_for_the_token(server, locale):
    given = {b"odd.name": b"\xff=\n", b"EMPTY": b"", b"REDLOCK_TOKEN": b"old", **locale}
    words = [*REDLOCK, "run", "job", "--url", server.url, "--", "env", "-0", b"WORD=\xfe"]
    output = subprocess.run(words, env=given, capture_output=True, check=True).stdout
    found = dict(entry.split(b"=", 1) for entry in output.split(b"\0")[:-1])
    assert found[b"REDLOCK_TOKEN"].isdigit()
    assert found | {b"REDLOCK_TOKEN": b"old"} == given | {b"WORD": b"\xfe"}


@linux
@pytest.mark.parametrize(
    "probe", ["grep ^Sig[BI] /proc/self/status", "ls /proc/self/fd"], ids=["signals", "descriptors"]
)
def test_signals_and_descriptors_are_as_the_caller_left_them(server, probe):
    caller = """if True:
        import os, signal, sys
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGTTOU):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])
        os.dup2(1, 7)
        os.close(0)
        os.execvp(sys.argv[1], sys.argv[1:])
    """
    program = [sys.executable, "-c", caller]
    direct = redlock(*probe.split(), program=program)
    words = (*REDLOCK, "run", "job", "--url", server.url, "--", *probe.split())
    assert redlock(*words, program=program).output == direct.output != ""


def test_path_is_searched_and_a_script_without_a_shebang_runs_as_with_execvp(server, tmp_path):
    script(tmp_path / "a" / "tool", b"echo not executable", mode=0o644)
    script(tmp_path / "b" / "tool", b"#!/missing\n")
    script(tmp_path / "tool", b'echo "ran $1"')
    words = ("run", "job", "--url", server.url, "--once-within", "1h", "--", "tool", "a b")
    assert redlock(*words, env={"PATH": "a:b:"}, cwd=tmp_path).output == "ran a b\n"


UNSTARTABLE = {
    "an empty word": (lambda tool: "", 127, "not found"),
    "not on the path": (lambda tool: "no-such-command", 127, "not found"),
    "a directory": (lambda tool: str(tool.parent), 126, "directory"),
    "not executable": (lambda tool: script(tool, b"true", 0o644), 126, "not executable"),
    "no interpreter": (lambda tool: script(tool, b"#!/bin/sh\r\n"), 127, r"'/bin/sh\r'"),
    # Only trying shows these two.
    "a foreign binary": (lambda tool: script(tool, b"\x7fELF\0\0"), 126, "format"),
    "its own interpreter": (lambda tool: script(tool, b"#!%s\n" % bytes(tool)), 126, "cannot run"),
}


@pytest.mark.parametrize("case", UNSTARTABLE)
def test_a_command_that_cannot_start_does_not_use_up_the_run(server, tmp_path, case):
    make, status, saying = UNSTARTABLE[case]
    words = ("run", "job", "--url", server.url, "--once-within", "1h", "--")
    assert_fails(redlock(*words, make(tmp_path / "tool")), status, saying)
    with Client(server.url) as client:
        assert client.inspect("job") is None


def test_a_missing_command_is_found_out_before_the_run_is_claimed(server):
    """Or other hosts would skip until it was taken back."""
    words = ("run", "job", "--url", server.url, "--once-within", "1h", "--", "no-such-command")
    with Client(server.url) as client, client.once("job", 60):
        assert_fails(redlock(*words), 127, "not found")
