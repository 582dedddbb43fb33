"""The part of `Once` that both faces share."""

import inspect
from collections.abc import Callable
from typing import Any, Generic, TypedDict, TypeVar, cast

from redlock_py.api import arguments
from redlock_py.api.arguments import Duration, LockOptions
from redlock_py.api.client import BaseClient
from redlock_py.api.hold import BaseHold
from redlock_py.api.naming import Name, namer
from redlock_py.core.owner import current_owner
from redlock_py.core.state import Owner
from redlock_py.core.target import Target
from redlock_py.errors import NotOwner
from redlock_py.stores.base import ONCE, Extras, Keep

L = TypeVar("L")


class OnceOptions(TypedDict, total=False):
    """The keywords of a lock that `once` takes."""

    ttl: Duration | None
    max_hold: Duration | None
    cancel_on_loss: bool


class BaseOnce(Generic[L]):
    """A run is a try for a lock, whose release leaves the lease behind until `within` is over."""

    def __init__(
        self,
        client: BaseClient[L],
        name: Name,
        within: object,
        retry_failed: object,
        given: OnceOptions,
    ) -> None:
        if not callable(name):
            arguments.text(name)
        for unknown in given.keys() - OnceOptions.__annotations__.keys():
            raise TypeError(
                f"unexpected keyword argument {unknown!r}: once() never waits, and takes within, "
                "retry_failed, ttl and max_hold"
            )
        self._client = client
        self._name = name
        self._options = client._options(cast(LockOptions, given))
        self._ran = Keep("ran", arguments.lease(within, "within"))
        # Unless a failed run may be repeated, even one that is killed has to leave its mark.
        self._extras = Extras(max(self._options.ttl, self._ran.seconds), self._ran)
        if arguments.flag(retry_failed, "retry_failed"):
            self._extras = Extras()
        self._blocks: list[tuple[Owner, Any]] = []  # Who is in a `with`, and its context manager.

    def _lock(self, name: object) -> L:
        arguments.text(name)
        target = Target(str(name), ONCE, self._options, extras=self._extras)
        return self._client._handle(self._client, target)

    def _succeeded(self, hold: BaseHold | None) -> None:
        if hold is not None:
            hold._claims[0].keep(self._ran)

    def _namer(self, function: Callable[..., Any]) -> Callable[..., list[str]]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("once cannot decorate a generator: use `with client.once(...)` in it")
        return namer(self._name, function, "once")

    def _take_block(self) -> Any:
        """The context manager of the block that is being left."""
        blocks, me = self._blocks[::-1], current_owner(acting=False)
        # A framework may run the two halves of a generator on different threads.
        for block in blocks:
            if block[0] is me or len(blocks) == 1:
                self._blocks.remove(block)
                return block[1]
        raise NotOwner(
            f"nothing shows which block of once({self._name!r}) is being left: call "
            "client.once() inside the dependency or generator that uses it"
        )
