"""The parts of `RateLimiter` and `Grant` that both faces share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from redlock_py.api import arguments
from redlock_py.api.arguments import Default
from redlock_py.api.handle import Sessions
from redlock_py.core.calls import Wait
from redlock_py.core.events import Report, reported
from redlock_py.core.session import Session
from redlock_py.core.target import LONGEST_LEASE
from redlock_py.core.where import asked_at, caller, who_asks
from redlock_py.errors import LockError, LockTimeout, NotOwner, public
from redlock_py.owners.identity import current_owner
from redlock_py.recipes.spending import Need, Spending, apply, steps_for, store_of
from redlock_py.runtime import Coro
from redlock_py.stores.limiter.steps import Part, Step, Window

LARGEST_LIMIT = 10**12
MOST_LIMITERS = 16
NOUN = "rate limiter"


class BaseGrant:
    """What a call that spends has got. It is true if the permits were granted."""

    remaining: int
    """The permits that are left. With several limiters, the least of them."""

    retry_after: float
    """0 if granted, and else the seconds until the call could pass if nobody else asked."""

    def __init__(self, costs: Costs, timeout: float, granted: bool, spending: Spending) -> None:
        found = spending.found.values()
        self.remaining = min(each.remaining for each in found)
        self.retry_after = 0.0 if granted else max(each.delay for each in found)
        self._granted = granted
        self._costs = costs
        self._timeout = timeout
        self._unsettled = dict(spending.found) if granted else {}

    def __bool__(self) -> bool:
        return self._granted

    def __repr__(self) -> str:
        verdict = "granted" if self else f"refused, retry after {self.retry_after:g} s"
        return f"<Grant {_name_of(self._costs)!r}: {verdict}, {self.remaining} remaining>"

    def _settle(self, permits: object) -> Coro[None]:
        spent = {limiter._identity: (limiter, cost) for limiter, cost in self._costs.items()}
        if not isinstance(permits, Mapping):
            if len(spent) > 1:
                raise TypeError("this grant is of several limiters: give {limiter: permits}")
            permits = dict.fromkeys(self._costs, permits)
        changes = []
        for limiter, cost in _as_costs(permits).items():
            if limiter._identity not in spent:
                raise ValueError(f"this grant has no permits of {limiter!r}")
            true_cost = arguments.count(cost, "permits", least=0, most=LARGEST_LIMIT)
            changes.append((*spent[limiter._identity], true_cost))
        return self._replace(changes)

    async def _replace(self, changes: list[tuple[Limiter, int, int]]) -> None:
        first, name = next(iter(self._costs)), _name_of(self._costs)
        session = first._client._session()
        needs = [(limiter._need(session, old), new) for limiter, old, new in changes]
        with session.runtime.mutex:
            if any(need.window not in self._unsettled for need, _ in needs):
                why = "settle() was called for it already" if self else "it was refused"
                raise NotOwner(f"{NOUN} {name!r}: the grant cannot be settled: {why}", name=name)
            stamps = {need.window: self._unsettled.pop(need.window).stamp for need, _ in needs}
        parts = {
            window: Part(window, limit, (new - old, *stamps[window]))
            for (window, limit, old), new in needs
            if new != old
        }
        patience = min(self._timeout, first._client._defaults.patience)
        await _apply_all(session, name, steps_for(session, b"settle", parts), patience)


G = TypeVar("G", bound=BaseGrant)


class BaseRateLimiter(Generic[G]):
    """A handle. It has no state of its own."""

    _grant_class: type[G]

    def __init__(
        self, client: Sessions, name: str, limit: int, per: object, permits: int, timeout: object
    ) -> None:
        self._identity = (arguments.text(name), round(arguments.lease(per, "per") * 1e6))
        self._limit = arguments.count(limit, "limit", most=LARGEST_LIMIT)
        self._permits = self._checked(permits)
        self._timeout = arguments.wait_time(timeout)
        self._client = client
        self._made_at = caller()  # For a call that is a task of its own, and so has no caller.
        self.name = name

    def __repr__(self) -> str:
        return f"<RateLimiter {self.name!r}>"

    def _checked(self, permits: object) -> int:
        if (checked := arguments.count(permits, "permits", most=LARGEST_LIMIT)) > self._limit:
            raise ValueError(f"permits ({permits}) must not be more than limit ({self._limit})")
        return checked

    def _need(self, session: Session, permits: int) -> Need:
        name, per = self._identity
        return Need(Window(store_of(session).key(name), per), self._limit, permits)

    def _spend(self, permits: object, timeout: object) -> Coro[G]:
        cost = self._permits if permits is Default.DEFAULT else self._checked(permits)
        wait = self._timeout if timeout is Default.DEFAULT else arguments.wait_time(timeout)
        return _spend(self._grant_class, {self: cost}, wait)

    def _acquire(self, blocking: object, timeout: object) -> Coro[bool]:
        return self._passes(arguments.acquire_time(blocking, timeout, self._timeout))

    async def _passes(self, wait: float) -> bool:
        return bool(await _spend(self._grant_class, {self: self._permits}, wait))

    async def _enter(self) -> G:
        if grant := await _spend(self._grant_class, {self: self._permits}, self._timeout):
            return grant
        text = f"{NOUN} {self.name!r} gave no permits in {self._timeout:g} s: {_obstacle(grant)}"
        error = LockTimeout(text, name=self.name)
        error.retry_after = grant.retry_after
        raise error

    def _pause(self, seconds: object) -> Coro[None]:
        duration = arguments.seconds(seconds, "seconds")
        if not duration <= LONGEST_LEASE:
            raise ValueError(f"a pause must be at most 30 days, not {seconds!r}")
        return self._pause_for(max(duration, 0))  # A time to retry at may have passed.

    async def _pause_for(self, seconds: float) -> None:
        session = self._client._session()
        window, limit, _ = self._need(session, 0)
        step = Step(b"pause", [Part(window, limit, (round(seconds * 1e6), 0, 0))])
        await _apply_all(session, self.name, [step], seconds=0)


Limiter = BaseRateLimiter[Any]
Costs = Mapping[Limiter, int]


def spend_several(client: Sessions, kind: type[G], costs: object, timeout: object) -> Coro[G]:
    """`Client.spend`."""
    checked = {limiter: limiter._checked(cost) for limiter, cost in _as_costs(costs).items()}
    if not 1 <= len(checked) <= MOST_LIMITERS:
        raise ValueError(f"spend takes 1 to {MOST_LIMITERS} limiters, not {len(checked)}")
    for limiter in checked:
        if limiter._client is not client:
            raise ValueError(f"{limiter!r} was made by another client")
    return _spend(kind, checked, arguments.wait_time(timeout))


def _as_costs(given: object) -> Costs:
    if not isinstance(given, Mapping) or not all(isinstance(e, BaseRateLimiter) for e in given):
        raise TypeError(f"give {{limiter: permits}}, with limiters from rate_limiter(): {given!r}")
    if len({limiter._identity for limiter in given}) < len(given):
        raise ValueError("two of these limiters have the same name and per: add their permits up")
    return given


async def _spend(kind: type[G], costs: Costs, timeout: float) -> G:
    first, name = next(iter(costs)), _name_of(costs)
    session = first._client._session()
    needs = [limiter._need(session, cost) for limiter, cost in costs.items()]
    wait = Wait(name, session.runtime.clock() + timeout, first._client._defaults.ttl)
    who = b""
    if timeout > 0 or session.events.heard:  # Else nobody could see who asks.
        asked_at.set(caller() or first._made_at)
        who = who_asks(current_owner().who)
    spending = Spending(session, needs, wait, who)

    async def spend() -> G:
        return kind(costs, timeout, await spending.run(), spending)

    try:
        return await reported(session.events, name, "rate_limiter", spend(), _tell)
    except LockError as error:
        raise public(error, name, NOUN) from None


def _tell(report: Report, grant: BaseGrant) -> None:
    report.waited(None if grant else _obstacle(grant))


async def _apply_all(session: Session, name: str, steps: list[Step], seconds: float) -> None:
    wait = Wait(name, session.runtime.clock() + seconds, 0)
    for step in steps:
        await session.query(apply(session, step, wait), name, NOUN)


def _name_of(costs: Costs) -> str:
    return ", ".join(dict.fromkeys(limiter.name for limiter in costs))


def _obstacle(grant: BaseGrant) -> str:
    retry = f"retry after {round(grant.retry_after, 3):g} s"
    (limiter, cost), *others = grant._costs.items()
    if others:
        return retry
    if grant.remaining >= cost:
        return f"it is paused, or earlier callers are waiting; {retry}"
    return f"{limiter._limit - grant.remaining} of its {limiter._limit} permits are spent; {retry}"
