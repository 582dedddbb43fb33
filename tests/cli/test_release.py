"""`release` says what it ended, and both it and `ls` say where they looked in vain."""

import os

import pytest

from redlock_py import Client, LockLost
from tests.cli.test_command_line import assert_fails, redlock


def test_release_lists_the_holders_of_every_kind_that_it_ended(server):
    with Client(server.url) as client:
        client.rate_limiter("x", 5, 60).spend(3)
        with pytest.raises(LockLost), client.semaphore("x", 2):
            result = redlock("release", "x", "--force", "--url", server.url)
    first, _, *rows = map(str.split, result.output.splitlines())
    assert first == ["released", "'x'"] and str(os.getpid()) in rows[0]
    assert [row[1:4] for row in rows] == [
        ["semaphore(2)", "holds", "1"],
        ["rate_limiter(5)", "spent", "3"],
    ]


def test_release_with_a_kind_spares_the_others_and_names_them_if_there_is_none(server):
    words = ("release", "x", "--force", "--url", server.url, "--kind", "rate_limiter")
    with Client(server.url) as client, client.semaphore("x", 2):
        (limiter := client.rate_limiter("x", 1, 60)).spend()
        output = redlock(*words).output
        assert "rate_limiter(1)" in output and "semaphore" not in output
        assert_fails(redlock(*words), 1, "is in use as semaphore")
        assert limiter.spend(timeout=0)


def test_finding_nothing_says_where_without_the_password(start_server):
    server = start_server(password="hunter2")
    options = ("--url", f"redis://:hunter2@127.0.0.1:{server.port}/3", "--prefix", "app")
    place = f"at 127.0.0.1:{server.port}, database 3, under the prefix 'app'"
    assert redlock("ls", "job:*", *options).output == f"no locks that match 'job:*' {place}\n"
    assert_fails(redlock("release", "x", "--force", *options), 1, f"'x' is not held {place}")
