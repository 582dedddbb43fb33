"""The part of `Once` that both faces share.

A run is a try for a lock, whose release leaves a window behind: see `lua/native/once.lua`.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, Generic, Self, TypedDict, TypeVar, cast

from redlock_py.api import arguments, reporting
from redlock_py.api.arguments import Duration, LockOptions
from redlock_py.api.client import BaseClient
from redlock_py.api.handle import timeout_error
from redlock_py.api.naming import Name, namer
from redlock_py.api.reporting import Held
from redlock_py.core.calls import Wait
from redlock_py.core.line import HEARTBEAT_LASTS
from redlock_py.core.session import Session
from redlock_py.core.state import Owner
from redlock_py.core.target import Nesting, Options, Target
from redlock_py.core.where import caller
from redlock_py.errors import DeadlockError
from redlock_py.owners.blocks import Block
from redlock_py.owners.identity import current_owner
from redlock_py.owners.reentry import acquire
from redlock_py.recipes.runs import ReservationEnded, RunDetails, RunStore
from redlock_py.recipes.watching import about, watch
from redlock_py.runtime import Coro, log
from redlock_py.stores.base import ONCE, Keep
from redlock_py.stores.native.watching import HoldBegun, HoldsEnded
from redlock_py.stores.results import Busy

L = TypeVar("L")

ENDINGS = {"done": "", "failed": "failed", "dead": "fell silent"}  # With what to warn of.

skip_log = log.getChild("once")


class OnceOptions(TypedDict, total=False):
    """The keywords of a lock that `once` takes."""

    ttl: Duration | None
    max_hold: Duration | None
    cancel_on_loss: bool


class Run(Target):
    """An owner that holds the name already skips the run, and does not re-enter."""

    nesting = Nesting.REFUSED


class NotBegun(Exception):
    """Internal: a block that raises this has done none of its work, so its run does not count."""


@dataclass(frozen=True, slots=True)
class Rules:
    """The arguments of `once`, checked."""

    within: float
    retry_failed: bool
    wait: float | None
    options: Options

    @classmethod
    def of(
        cls,
        client: BaseClient[Any],
        within: object,
        retry_failed: object,
        wait: object,
        given: OnceOptions,
    ) -> Self:
        for unknown in given.keys() - OnceOptions.__annotations__.keys():
            raise TypeError(
                f"unexpected keyword argument {unknown!r}: once() takes within, retry_failed, "
                "wait, ttl and max_hold"
            )
        return cls(
            arguments.lease(within, "within"),
            arguments.flag(retry_failed, "retry_failed"),
            None if wait is None else arguments.wait_time(wait, "wait"),
            client._options(cast(LockOptions, given)),
        )


class BaseOnce(Generic[L]):
    """A handle. `L` is the `Lock` through which its face enters, pairs and leaves blocks."""

    def __init__(self, client: BaseClient[L], name: Name, rules: Rules) -> None:
        if not callable(name):
            arguments.text(name)
        self._client = client
        self._name = name
        self._rules = rules
        details, patience = RunDetails(rules.within, rules.retry_failed), client._defaults.patience
        target = Run(self.name, ONCE, rules.options, RunStore, details=details, patience=patience)
        self._lock = client._handle(client, target)

    @property
    def name(self) -> str:
        return str(self._name)

    def _for_calls_of(self, function: Callable[..., Any]) -> Callable[..., Self]:
        """Returns what takes the function's arguments, and gives the handle for that call."""
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("once cannot decorate a generator: use `with client.once(...)` in it")
        name_for = namer(self._name, function, "once")
        rules = replace(self._rules, options=replace(self._rules.options, where=caller()))
        return lambda *args, **kwargs: type(self)(self._client, name_for(*args, **kwargs), rules)

    def _take(self, session: Session, target: Target, owner: Owner, _: float) -> Coro[Held | Busy]:
        arguments.text(self._name)  # Only a decorator has the arguments for a callable.
        return reporting.acquiring(session, target, self._try_and_wait(session, target, owner))

    async def _try_and_wait(self, session: Session, target: Target, owner: Owner) -> Held | Busy:
        clock, wait = session.runtime.clock, self._rules.wait
        deadline = clock() + (wait or 0)
        while isinstance(found := await acquire(session, target, owner, 0), Busy):
            # A reservation may lapse, and then somebody has to be there to run.
            left = math.inf if found.run == "reserved" else deadline - clock()
            if found.run in ENDINGS or left <= 0:
                break
            if not found.run:
                message = f"once({target.name!r}) would wait for itself: this owner holds the name"
                raise DeadlockError(message, name=target.name)
            await _outwait(session, target, owner, found, left)
            if found.holder_kind == ONCE:
                target = replace(
                    target, details=target.details._replace(awaited=found.holder_token)
                )
        return found

    def _skip(self, busy: Busy, frame: FrameType | None) -> Block:
        """The block of a caller that does not run."""
        if busy.run not in ENDINGS and self._rules.wait is not None:
            raise timeout_error(self.name, self._rules.wait, busy)
        if ending := ENDINGS.get(busy.run):
            message = "once(%r) is skipped, though its last run %s. force_release() clears that run"
            skip_log.warning(message, self.name, ending)
        return Block(None, current_owner(acting=False), frame)

    def _begin(self, block: Block) -> None:
        """From now on a release that is not the block's own, as by `close()`, is a failure."""
        block.held.keep(Keep("failed", self._rules.within))

    def _take_back(self, block: Block) -> None:
        block.held.keep(Keep("undo run", self._rules.within))

    def _end(self, block: Block, error: BaseException | None) -> None:
        """A failure need not reach the server, as a dead run counts just the same."""
        within, patience = self._rules.within, block.held.target.patience
        if error is None or (isinstance(error, SystemExit) and error.code in (0, None)):
            block.held.keep(Keep("done", within, patience))
        elif isinstance(error, NotBegun):
            block.held.keep(Keep("undo run", within, patience))


async def _outwait(session: Session, run: Target, owner: Owner, found: Busy, left: float) -> None:
    """Sleep until the reservation or hold that is in the way has ended, or the time is up."""
    kind = ReservationEnded if found.run == "reserved" else HoldsEnded
    if not found.holder_token:  # An ordinary lock has been offered, and not yet taken up.
        kind, left = HoldBegun, min(left, HEARTBEAT_LASTS)
    question = about(session, run, owner, kind, found.holder_token)
    wait = Wait(run.name, session.runtime.clock() + left, run.patience, run.patience)
    await watch(session, question, wait, "once", (run, owner))
