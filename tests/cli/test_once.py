"""`redlock run --once-within`."""

import json
import subprocess

import pytest

from redlock_py.cli.options import as_flags
from redlock_py.recipes.runs import DOUBT
from tests.cli.test_command_line import Command, assert_fails, redlock
from tests.support import eventually


@pytest.fixture
def run(server, cleanup):
    def start(script, *options, url=server.url):
        words = ("run", "job", "--url", url, "--once-within", "10m", *options)
        return cleanup.enter_context(Command(*words, "--", "sh", "-c", script))

    return start


def outcome(command):
    return command.finish(), command.output, command.errors


def shown_state(server):
    return redlock("ls", "--url", server.url).output.splitlines()[1].split()[2]


def test_the_first_runs_and_the_rest_skip_in_silence(run, server, client):
    first = run("echo ran; read word")
    assert first.hear() == "ran"
    assert shown_state(server) == "running"
    assert outcome(run("echo ran", "-n")) == (0, "", "")
    assert first.finish("\n") == 0
    assert outcome(run("echo ran")) == (0, "", "")
    (ran,) = client.inspect("job").holders
    assert (ran.state, ran.held_for + ran.lease_left) == ("done", pytest.approx(600))


def test_a_failed_run_counts_and_a_skip_after_it_says_so(run, server):
    assert outcome(run("exit 3")) == (3, "", "")
    (lock,) = json.loads(redlock("ls", "--json", "--url", server.url).output)["locks"]
    assert lock["holders"][0]["state"] == shown_state(server) == "failed"
    skipped = run("exit 4")
    skipped.finish()
    assert_fails(skipped, 0, "failed. `redlock release job --force`")


def test_a_killed_run_is_shown_as_dead(run, server, client):
    command = run("echo ran; sleep 100", "--ttl", "1")
    command.hear()
    command.kill()
    eventually(lambda: client.inspect("job").holders[0].state != "running")
    assert shown_state(server) == "dead"


def test_retry_failed_counts_only_a_run_that_succeeded(run):
    assert [run(f"exit {status}", "--retry-failed").finish() for status in (3, 0, 4)] == [3, 0, 0]


def test_a_standby_waits_for_the_run_and_takes_over_when_it_fails(run, client):
    first = run("echo ran; read word; exit 3", "--retry-failed")
    first.hear()
    standby = run("echo took over", "--retry-failed", "-w", "1m")
    impatient = run("echo ran", "-w", "0.1")
    impatient.finish()
    assert_fails(impatient, 75, "not acquired")
    eventually(lambda: any(each.pid == standby.pid for each in client.inspect("job").waiters))
    assert first.finish("\n") == 3
    assert outcome(standby) == (0, "took over\n", "")


def test_an_outage_is_ridden_out_for_the_ttl(run, proxy):
    proxy.go_down()
    patient = run("echo ran", url=proxy.url)
    hasty = run("echo ran", "--ttl", "1", url=proxy.url)
    hasty.finish()
    assert_fails(hasty, 69, "cannot reach")
    proxy.heal()
    assert outcome(patient) == (0, "ran\n", "")


def test_a_success_is_recorded_after_an_outage_at_its_end(run, proxy, client):
    command = run("echo ran; read word", "--retry-failed", url=proxy.url)
    command.hear()
    proxy.go_down()
    with pytest.raises(subprocess.TimeoutExpired):
        command.communicate("\n", timeout=1)
    proxy.heal()
    assert outcome(command) == (0, "", "")
    assert client.inspect("job").holders[0].state == "done"


def test_a_success_that_cannot_be_recorded_says_so(run, proxy):
    command = run("echo ran; read word", "--ttl", "2", url=proxy.url)
    command.hear()
    proxy.go_down()
    command.finish("\n")
    assert_fails(command, 0, "may show as dead")


def test_a_run_that_cannot_be_taken_back_is_said_to_be_in_doubt(proxy, tmp_path):
    (tool := tmp_path / "tool").write_bytes(b"\x7fELF\0\0")
    tool.chmod(0o755)
    release = proxy.trap("swallow", b"{job}", skip=2)  # After the two steps of the grant.
    words = ("run", "job", "--url", proxy.url, "--once-within", "1h", "--ttl", "1", "--", tool)
    with Command(*words) as command:
        release.wait()
        proxy.go_down()
        command.finish()
    assert command.returncode == 126 and "may show as dead" in command.errors


def test_the_advice_for_a_run_in_doubt_is_a_command():
    assert "use `redlock release 'my job' --force` once" in as_flags(DOUBT, "my job")
