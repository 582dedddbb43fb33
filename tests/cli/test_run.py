import os
import signal
import sys

import pytest
import redis

from tests.cli.test_command_line import REDLOCK, Command, assert_fails, redlock
from tests.support import eventually
from tests.support.servers import HOST, free_port

# Only SIGKILL ends this or its child, and each keeps stdout open for as long as it lives.
STUBBORN = "trap '' TERM; sleep 100 & echo started; wait"


@pytest.fixture
def run(server, cleanup):
    def start(script, *options, url=server.url, **keywords):
        words = ("run", "job", "--url", url, *options, "--", "sh", "-c", script)
        return cleanup.enter_context(Command(*words, **keywords))

    return start


def test_the_command_runs_under_the_lock_with_its_streams_token_and_status(run, client):
    command = run('echo $REDLOCK_TOKEN; read word; echo "got $word"; echo oops >&2; exit 7')
    token = int(command.hear())
    assert [(h.pid, h.token) for h in client.inspect("job").holders] == [(command.pid, token)]
    assert command.finish("this\n") == 7
    assert (command.output, command.errors) == ("got this\n", "oops\n")
    assert client.inspect("job") is None


def test_words_after_the_dashes_all_belong_to_the_command(server):
    result = redlock("--url", server.url, "run", "job", "--", "echo", "a", "--", "--url", "-h")
    assert result.output == "a -- --url -h\n"


def test_other_descriptors_are_passed_on(run):
    reader, writer = os.pipe()
    with open(reader) as pipe:
        run(f"echo passed >/dev/fd/{writer}", pass_fds=[writer])
        os.close(writer)
        assert pipe.read() == "passed\n"


def test_a_command_that_cannot_start_gets_a_shells_status(server, client, tmp_path):
    words = ("run", "job", "--url", server.url, "--", str(tmp_path / "tool"))
    assert_fails(redlock(*words), 127, "not found")
    (tmp_path / "tool").touch()
    assert_fails(redlock(*words), 126, "cannot run")
    assert client.inspect("job") is None


def test_a_busy_lock_is_75_and_names_its_holder(run, client):
    with client.lock("job"):
        command = run("echo ran", "--timeout", "0.1")
        command.finish()
    assert_fails(command, 75, f"pid {os.getpid()}")
    assert not command.output


def test_an_unreachable_server_is_69(run):
    command = run("echo ran", url=f"redis://{HOST}:{free_port()}")
    command.finish()
    assert_fails(command, 69, "cannot reach")
    assert not command.output


@pytest.mark.parametrize(("mode", "third"), [(["--shared"], []), (["--limit=2"], ["--limit=2"])])
def test_two_share_the_lock_while_a_third_waits_silently(run, client, mode, third):
    pair = [run("echo in; cat", *mode) for _ in range(2)]
    assert [each.hear() for each in pair] == ["in", "in"]
    last = run("echo in", *third)
    eventually(lambda: client.inspect("job").waiters)
    assert [each.finish() for each in (*pair, last)] == [0, 0, 0]
    assert (last.output, last.errors) == ("in\n", "")


def test_each_command_of_a_pool_is_told_its_item_and_listed_by_its_name(run, client, server):
    pair = [run('echo "$REDLOCK_ITEM"; cat', "--pool", "0, $é 1") for _ in range(2)]
    assert {each.hear() for each in pair} == {"0", "$é 1"}
    assert not client.pool("job", [0]).acquire(blocking=False)
    rows = redlock("ls", "--url", server.url).output.splitlines()[1:]
    assert len(rows) == 2 and all("pool(2)" in row and row.endswith("  sh") for row in rows)
    assert any("holds '0'" in row for row in rows)
    refused = run("echo ran", "--pool", "0", "-n")
    refused.finish()
    assert_fails(refused, 75, "(holder: sh)")


@pytest.mark.parametrize(("items", "why"), [("0,0", "must all differ"), ("0,", "must be 1 to")])
def test_a_bad_pool_is_a_usage_error(run, items, why):
    command = run("echo ran", "--pool", items)
    command.finish()
    assert_fails(command, 64, f"--pool's items {why}")


def test_ctrl_c_ends_a_wait_quietly(run, client):
    with client.lock("job"):
        command = run("echo ran")
        eventually(lambda: client.inspect("job").waiters)
        command.send_signal(signal.SIGINT)
        assert (command.finish(), command.output, command.errors) == (130, "", "")


def test_signals_reach_the_command_which_keeps_the_lock_until_it_ends(server, client, cleanup):
    code = """if True:
        import os, signal
        heeded = set(signal.Signals) - {signal.SIGUSR2}
        signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
        print("ready", flush=True)
        while True:
            if (number := signal.sigwait(heeded)) != signal.SIGCONT:
                print(number.name, flush=True)
    """
    words = ("run", "job", "--url", server.url, "--", sys.executable, "-c", code)
    command = cleanup.enter_context(Command(*words))
    command.hear()
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1"):
        command.send_signal(signal.Signals[name])
        assert command.hear() == name
    assert client.inspect("job").holders
    command.send_signal(signal.SIGUSR2)
    assert command.finish() == 128 + signal.SIGUSR2
    assert client.inspect("job") is None


def test_under_nohup_the_command_ignores_a_hangup(run):
    command = run("kill -HUP $$; echo alive", program=["nohup", *REDLOCK])
    assert (command.finish(), command.output) == (0, "alive\n")


def test_the_command_outlives_its_lease(run, client):
    command = run("echo started; cat", "--ttl", "2")
    command.hear()
    eventually(lambda: client.inspect("job").holders[0].held_for > 2.2)
    assert command.finish() == 0


def test_loss_ends_the_whole_group_with_term_and_then_kill(run, client):
    script = "trap '' TERM; sleep 100 & trap 'echo warned' TERM; echo started; wait; wait"
    command = run(script, "--ttl", "4")
    command.hear()
    client.force_release("job")
    command.finish()
    assert_fails(command, 79, "forced release")
    assert command.output == "warned\n"


def test_a_loss_is_reported_even_if_the_command_succeeds(run, client):
    command = run("echo started; cat")
    command.hear()
    client.force_release("job")
    command.finish()
    assert_fails(command, 79, "was lost")


def test_a_loss_that_only_the_release_finds_is_reported_even_if_the_command_fails(run, server):
    command = run("echo started; cat; exit 3")
    command.hear()
    with redis.Redis.from_url(server.url) as admin:
        admin.flushall()
    command.finish()
    assert_fails(command, 79, "was lost")


def test_losing_the_server_ends_the_command(run, proxy):
    command = run(STUBBORN, "--ttl", "2", url=proxy.url)
    command.hear()
    proxy.go_down()
    command.finish()
    assert_fails(command, 79, "was lost")


def test_killing_redlocks_group_ends_the_commands_group_while_the_lock_is_still_held(run, client):
    command = run(STUBBORN)
    command.hear()
    os.killpg(command.pid, signal.SIGKILL)
    command.finish()
    assert client.inspect("job").holders


def test_a_killed_redlock_leaves_the_command_its_grace(run):
    command = run("trap 'sleep 0.1; echo tidied; exit' TERM; echo started; sleep 100 & wait")
    command.hear()
    command.kill()
    command.finish()
    assert command.output == "tidied\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can do this")
@pytest.mark.parametrize("order", [1, -1])
def test_killing_redlock_and_its_guardian_together_ends_the_commands_group(run, order):
    command = run("trap '' TERM; sleep 40 && echo survived & echo $PPID; wait")
    guardian = command.hear()
    for number in (signal.SIGSTOP, signal.SIGKILL):  # Neither may act on the other's death.
        for pid in (command.pid, int(guardian))[::order]:
            os.kill(pid, number)
    command.finish()
    assert command.output == ""


def test_stopping_redlock_past_its_lease_ends_the_command(run):
    command = run("sleep 100 & trap 'echo ended; exit' TERM; echo started; wait", "--ttl", "2")
    command.hear()
    os.killpg(command.pid, signal.SIGSTOP)
    assert command.hear() == "ended"
    command.send_signal(signal.SIGCONT)
    command.finish()
    assert_fails(command, 79, "was lost")


def test_a_child_that_finishes_just_after_the_command_is_left_alone(run):
    # The pipe closes when the command's shell exits, and only then does the child go on.
    command = run("exec bash -c 'exec > >(sort); echo b; echo a'")
    assert (command.finish(), command.output, command.errors) == (0, "a\nb\n", "")


def test_children_left_behind_are_ended_before_the_lock_is_released(run, client):
    child = "trap 'echo ending; sleep 100' TERM; echo started; sleep 100 & wait"
    command = run(f"({child}) & read go; exit 3", "--ttl", "4")
    command.hear()
    command.stdin.write("\n")
    command.stdin.flush()
    with client.lock("job", timeout=30):
        os.set_blocking(command.stdout.fileno(), False)
        assert os.read(command.stdout.fileno(), 100) == b"ending\n"
    command.finish()
    assert_fails(command, 3, "left running")


@pytest.mark.parametrize("options", ["-n", "--nonblock", "-w 0.1", "-w0", "--wait 100ms"])
def test_flocks_options_work(run, client, options):
    with client.lock("job"):
        assert run("echo ran", *options.split()).finish() == 75


@pytest.mark.parametrize("mode", ["", "--shared", "--limit 2", "--once-within 1h --retry-failed"])
def test_max_hold_ends_the_command_and_frees_the_lock_without_waiting_for_the_lease(run, mode):
    command = run("exec sleep 100", "--ttl", "1h", "--max-hold", "100ms", *mode.split())
    command.finish()
    assert_fails(command, 79, "--max-hold (0.1 s)")
    assert run("exit 3", "-n", "--max-hold", "1e300", *mode.split()).finish() == 3


def test_max_hold_does_not_count_the_wait_for_the_lock(run, client):
    with client.lock("job"):
        command = run("exit 3", "--max-hold", "1")
        eventually(lambda: any(each.waited_for > 1 for each in client.inspect("job").waiters))
    assert command.finish() == 3


def test_a_forced_release_ends_the_command_long_before_the_next_renewal(run, client):
    command = run("echo started; sleep 100", "--ttl", "1h")
    command.hear()
    client.force_release("job")
    assert command.finish() == 79
