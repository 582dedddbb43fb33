"""Servers, a fault proxy and actors, shared by the tests, the fault run and the benchmarks."""

import time


def eventually(condition, timeout=15):
    """Wait until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.005)
    return value
