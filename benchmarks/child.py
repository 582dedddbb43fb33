"""A client in a process of its own, which is killed rather than waited for."""

import logging
import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Self


class Child:
    """Runs `function(pipe, *arguments)` for the length of a `with` block."""

    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_quietly, args=(function, theirs, *arguments))
        with theirs:
            self._process.start()

    def tell(self, message: object) -> None:
        self._pipe.send(message)

    def hear(self, timeout: float = 60) -> Any:
        if not self._pipe.poll(timeout):
            raise TimeoutError(f"process {self._process.pid} said nothing for {timeout:g} s")
        return self._pipe.recv()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


def _quietly(function: Callable[..., None], pipe: Connection, *arguments: object) -> None:
    logging.disable()  # Failures are counted. Thousands of warnings would bury the report.
    function(pipe, *arguments)
