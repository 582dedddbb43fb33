"""Requests as they are on the wire, and replies as redis-py gives them."""

import redis

_CLASSES = {"NOSCRIPT": redis.exceptions.NoScriptError, "READONLY": redis.ReadOnlyError}


class Status(bytes):
    """A simple string, such as OK, which Lua tells from a bulk string."""


class Refusal(Exception):
    """An error reply. Its text begins with the code."""

    def for_client(self):
        code, _, rest = str(self).partition(" ")
        if code in _CLASSES:
            return _CLASSES[code](rest)
        return redis.ResponseError(rest if code == "ERR" else str(self))


OK = Status(b"OK")


def parse(data):
    """The commands in packed RESP, each as a list of words. No word may contain CRLF."""
    lines, commands, at = data.split(b"\r\n"), [], 0
    while lines[at]:
        end = at + 1 + 2 * int(lines[at][1:])
        commands.append(lines[at + 2 : end : 2])
        at = end
    assert at == len(lines) - 1, "a word contains CRLF"
    return commands
