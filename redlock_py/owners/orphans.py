"""Finds the holds that nobody can release any more, so that they are no longer renewed.

A hold whose owner has ended lives for as long as somebody keeps its `Hold` or its handle. But an
`on_lost` callback often refers to one of those, and if the library kept the callback, that would
keep the hold for ever. So it gives the callbacks to the keepers, and lets Python collect the cycle.
"""

import gc
import math
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from redlock_py.core.losses import Losses
from redlock_py.core.state import Claim
from redlock_py.runtime import Runtime

COLLECTING_SHARE = 0.05  # The most of the process's time that goes to collections made here.


class _Lent:
    """A claim's callbacks, while only its keepers refer to them."""

    def __init__(self, callbacks: Iterable[Callable[[], object]], give_back: Callable[..., None]):
        self.callbacks = list(callbacks)
        self._give_back = give_back

    def __del__(self) -> None:
        """The keepers are gone, and the callbacks still have to hear of the loss."""
        self._give_back(self.callbacks)


class _Relay:
    """Stands on the claim for one callback that has been lent."""

    def __init__(self, lent: _Lent, index: int) -> None:
        self._lent = weakref.ref(lent)
        self._index = index

    def __call__(self) -> object:
        return (lent := self._lent()) and lent.callbacks[self._index]()


class Orphans:
    """Those of one session."""

    def __init__(self, runtime: Runtime, losses: Losses) -> None:
        self._runtime = runtime
        self._losses = losses
        self._collected_at, self._rest_until = -math.inf, 0.0

    def abandoned(self, due: Iterable[Claim], everything: Collection[Claim]) -> set[Claim]:
        """Those of the claims that are `due` whose owner has ended, and that nobody keeps."""
        orphans = [claim for claim in due if claim.lease.depth and claim.owner.ended]
        kept = [claim for claim in orphans if claim.callbacks and _keepers(claim)]
        lent_before = [claim for claim in kept if _Relay in map(type, claim.callbacks)]
        if kept:  # One object may have callbacks on several holds, which need not be due together.
            for claim in list(everything):
                if claim.callbacks and claim.owner.ended:
                    self._lend_callbacks(claim)
        if lent_before:  # So a hold that ends before its second renewal costs no collection.
            self._collect(lent_before)
        return {claim for claim in orphans if not _keepers(claim)}

    def _collect(self, claims: Sequence[Claim]) -> None:
        """Python might take hours to come to an old cycle."""
        began, pause = self._runtime.clock(), min(claim.entry.ttl for claim in claims) / 4
        if began < max(self._collected_at + pause, self._rest_until):
            return
        gc.collect(1)  # This is quick, and often enough.
        if any(map(_keepers, claims)):
            gc.collect()
        took = self._runtime.clock() - began
        self._collected_at, self._rest_until = began, began + took / COLLECTING_SHARE

    def _lend_callbacks(self, claim: Claim) -> None:
        def give_back(callbacks: Iterable[Callable[[], object]]) -> None:
            for callback in () if self._runtime.inherited else callbacks:
                self._losses.watch(claim, callback)

        with self._runtime.mutex:
            for handle in () if claim.owner.thread_alive else claim.custodians:
                handle._drop(claim)  # It is a keeper no longer.
            own = [each for each in claim.callbacks if type(each) is not _Relay]
            if own and (keepers := _keepers(claim)):
                lent = _Lent(own, give_back)
                for keeper in keepers:
                    keeper._keep(claim, lent)
                relays = (each for each in claim.callbacks if type(each) is _Relay)
                claim.callbacks = (*relays, *(_Relay(lent, n) for n in range(len(own))))


def _keepers(claim: Claim) -> list[Any]:
    """The objects through which it can still be released."""
    hold = claim.hold and claim.hold()
    handles = claim.custodians if claim.owner.thread_alive else []
    return [each for each in (hold, *handles) if each is not None]
