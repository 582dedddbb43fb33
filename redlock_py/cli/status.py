"""Exit statuses. Most are those of sysexits.h, which the commands that we run seldom use."""

import redis

from redlock_py import LockLost, LockTimeout, Unavailable

OK = 0
FAILED = 1
USAGE = 64
UNREACHABLE = 69
BUSY = 75
REFUSED = 78
LOST = 79
NOT_EXECUTABLE = 126
NOT_FOUND = 127


class Failure(Exception):
    """Ends the program with one line and a status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def of_signal(number: int) -> int:
    return 128 + number


def of_error(error: Exception) -> int:
    match error:
        case Failure():
            return error.status
        case LockTimeout():
            return BUSY
        case LockLost():
            return LOST
        case Unavailable() | redis.ConnectionError() | redis.TimeoutError():
            return UNREACHABLE
        case ValueError():
            return USAGE
        case OSError():
            return FAILED
    return REFUSED
