import argparse

import pytest

import redlock_py
from redlock_py.cli.durations import seconds
from tests.cli.test_command_line import assert_fails, redlock


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(("90", 90), ("1.5", 1.5), ("5s", 5), ("10m", 600), ("1h", 3600), ("2d", 172_800)),
        *(("1h30m", 5400), ("250ms", 0.25), (".5H", 1800), (" 10 min ", 600), ("1 hour", 3600)),
    ],
)
def test_durations_are_read_as_people_type_them(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "m", "1,5s", "10x", "1h30", "-5s", "1:30", "1 month"])
def test_anything_else_is_refused(text):
    with pytest.raises(argparse.ArgumentTypeError):
        seconds(text)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ("--ttl soon", "must be a duration such as"),
        ("--once-within 0", "--once-within must be from"),
        ("--once-within 1h -w -5", "--timeout must be"),
        ("--once-within 1h --shared", "not allowed with"),
        ("--retry-failed", "needs --once-within"),
        ("--url embedded://x", "private to one process"),
    ],
)
def test_options_that_cannot_work_are_refused(server, options, text):
    words = ("--url", server.url, "run", "job", *options.split(), "--", "true")
    assert_fails(redlock(*words), 64, text)


def test_version():
    assert redlock("--version").output == f"redlock {redlock_py.__version__}\n"
