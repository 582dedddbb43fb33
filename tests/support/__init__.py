"""Servers, a fault proxy and actors, shared by the tests, the fault run and the benchmarks."""

import time


def eventually(condition, timeout=15):
    """Wait until `condition()` is truthy, and return its value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still false after {timeout} s: {condition}"
        time.sleep(min(max(waited / 20, 0.005), 0.05))  # A long wait leaves the cores to others.
    return value
