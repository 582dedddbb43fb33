"""The library raises only what it documents, for a cause that exists, and logs no error."""

import traceback

from redlock_py import ClientClosed, Unavailable
from tests.simulation.checks.base import Check


class Errors(Check):
    """`LockLost` is for `Losses` to judge."""

    def failed(self, process, since, error):
        excuses = {}
        if type(error) is Unavailable:
            excuses["outage"] = process.outages.any(since, self.world.now)
            hung = any(server.frozen_until > since for server in self.truth.servers)
            excuses["node hangs"] = hung and "the grant took longer" in str(error)
        if type(error) in (Unavailable, ClientClosed):
            excuses["client closed"] = process in self.truth.closed
        text = "" if any(excuses.values()) else f"{process}: {_with_traceback(error)}"
        self.history.judge("error", getattr(error, "name", None), text, excuses)

    def finished(self):
        for message, error in self.world.errors:
            self.history.violation("error", None, f"{message}: {_with_traceback(error)}")


def _with_traceback(error):
    return "".join(traceback.format_exception(error)) if error else ""
