"""What all subcommands share: options and errors. Also the other CLI tests' way to start one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from redlock_py import Client
from tests.support.processes import WITHOUT_OTEL
from tests.support.servers import HOST, free_port

REDLOCK = [sys.executable, "-m", "redlock_py.cli"]
UNSET = ("REDLOCK_URL", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {key: value for key, value in os.environ.items() if key not in UNSET} | WITHOUT_OTEL


class Command(subprocess.Popen):
    """The real program, in a session of its own so that it never sees the developer's terminal."""

    def __init__(self, *words, program=REDLOCK, env=None, **keywords):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        super().__init__(
            [*program, *words],
            env=ENVIRONMENT | (env or {}),
            text=True,
            start_new_session=True,
            **(streams | keywords),
        )

    def hear(self):
        line = self.stdout.readline()
        assert line, f"it ended: {self.stderr.read()}"
        return line.strip()

    def finish(self, typed=None):
        """Returns once every process that shares its stdout has ended."""
        self.output, self.errors = self.communicate(typed, timeout=60)
        return self.returncode

    def __exit__(self, *exc_info):
        self.kill()
        super().__exit__(*exc_info)


def redlock(*words, typed=None, **keywords):
    with Command(*words, **keywords) as command:
        command.finish(typed)
    return command


def assert_fails(command, status, saying):
    assert command.returncode == status, command.errors
    (line,) = command.errors.splitlines()
    assert line.startswith("redlock: ") and saying in line


def test_the_installed_script_lists_its_subcommands():
    result = redlock("--help", program=[Path(sys.executable).with_name("redlock")])
    assert result.returncode == 0
    assert {"run", "ls", "release", "demo"} <= set(result.output.split())


@pytest.mark.parametrize("words", ["ls", "release x --force", "run x -- echo ran"])
def test_there_is_no_default_server(words):
    result = redlock(*words.split())
    assert_fails(result, 64, "REDLOCK_URL")
    assert not result.output


def test_server_options_count_before_or_after_the_subcommand_and_beat_the_environment(server):
    closed = {"REDLOCK_URL": f"redis://{HOST}:{free_port()}"}
    with Client(server.url, prefix="app") as client, client.lock("job"):
        assert "job" in redlock("--url", server.url, "ls", "--prefix", "app", env=closed).output
        assert "job" in redlock("--prefix", "app", "ls", env={"REDLOCK_URL": server.url}).output
        assert_fails(redlock("ls", "--url", "", env={"REDLOCK_URL": server.url}), 64, "no server")


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("redis://:hunter2@{place} ls", "invalid choice"),
        ("ls --uri=redis://:hunter2@{place}", "unknown option --uri"),
        ("ls --password hunter2", "unknown option --password"),
        ("ls * redis://:hunter2@{place}", "too many arguments"),
        ("run x --ttl redis://:hunter2'@{place} -- true", "--ttl"),
        ("ls --url http://:hunter2@{place}", "must be a URL"),
        ("release redis://:hunter2@{place}", "--force"),
        ("run x true", "NAME -- COMMAND"),
        ("run x --shared --limit 2 -- true", "not allowed with"),
        ("run x --max-hold 0 -- true", "--max-hold must be"),
        ("run x --max-hold nan -- true", "--max-hold must be"),
        ("run x --ttl nan --url redis://{place} -- true", "ttl must be"),
    ],
)
def test_a_mistake_gets_one_line_without_the_password(words, saying):
    result = redlock(*words.format(place=f"{HOST}:{free_port()}").split())
    assert_fails(result, 64, saying)
    assert "hunter2" not in result.errors


def test_a_wrong_password_is_reported_but_not_shown(start_server):
    server = start_server(password="right")
    result = redlock("ls", "--url", f"redis://:hunter2@{HOST}:{server.port}")
    assert_fails(result, 69, "password")
    assert "hunter2" not in result.errors


def test_a_server_that_may_evict_is_refused_until_the_flag_allows_it(start_server):
    server = start_server("maxmemory 100mb", "maxmemory-policy allkeys-lru")
    assert_fails(redlock("ls", "--url", server.url), 78, "--allow-eviction")
    assert redlock("ls", "--url", server.url, "--allow-eviction").output.startswith("no locks")


def test_a_server_that_denies_info_works_with_both_flags(start_server):
    server = start_server("user default on nopass ~* &* +@all -info")
    assert_fails(redlock("ls", "--url", server.url, "--allow-eviction"), 78, "--replicas")
    assert redlock("ls", "--url", server.url, "--allow-eviction", "--replicas=0").returncode == 0


def test_release_frees_a_lock_only_with_force(server):
    with Client(server.url) as client:
        client.lock("-job").acquire()
        assert_fails(redlock("release", "--url", server.url, "--", "-job"), 64, "--force")
        assert client.inspect("-job")
        words = ("release", "--url", server.url, "--force", "--", "-job")
        assert redlock(*words).returncode == 0
        assert client.inspect("-job") is None
        assert_fails(redlock(*words), 1, "not held")
