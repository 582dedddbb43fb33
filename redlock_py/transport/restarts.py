"""When a server that has restarted may grant locks again.

A restart forgets holds, and their holders find that out only when they have reconnected. Until
they have had time to, a grant would let a second holder in beside one that suspects nothing.
"""

import math

from redlock_py.transport.preflight import ServerInfo
from redlock_py.transport.request import Script

TIME_TO_HEAR = 2.0  # Above the longest that a connected holder takes to hear of a restart.


class Restarts:
    """Weighs the signs of a restart at one address. With none, the server may be a new one."""

    def __init__(self) -> None:
        self.grants_from = -math.inf
        self._missing: set[Script] | None = None

    def note_server(
        self, info: ServerInfo, first_run_id: str, outage: tuple[float, float] | None, now: float
    ) -> None:
        """`first_run_id` is that of the server which the client first met at this address, and
        `outage` has the times of the first and last failure in its latest run of them."""
        if info.loading:  # Its uptime runs meanwhile, but it tells its holders nothing.
            self._note_restart(now)
        elif info.restored or info.run_id != first_run_id:
            self._note_restart(started := now - (info.uptime or 0))
            # Holders could no more reach it than we could, be it loading or behind a proxy.
            if outage and (not info.promoted or started > outage[0]):
                self._note_restart(outage[1])

    def note_missing(self, scripts: set[Script], now: float) -> None:
        """For a server with no `run_id`, the only sign is that it lacks a script that it had."""
        if self._missing is not None and scripts - self._missing:
            self._note_restart(now)
        self._missing = scripts

    def note_loaded(self, script: Script) -> None:
        if self._missing is not None:
            self._missing.discard(script)

    def _note_restart(self, back_by: float) -> None:
        self.grants_from = max(self.grants_from, back_by + TIME_TO_HEAR)
