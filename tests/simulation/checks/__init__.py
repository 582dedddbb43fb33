"""The promises of docs/guarantees.md. Each check names its excuses, and there are no others."""

from tests.simulation.checks.base import Check
from tests.simulation.checks.elections import Elections
from tests.simulation.checks.errors import Errors
from tests.simulation.checks.exclusion import Exclusion
from tests.simulation.checks.free_waits import FreeWaits
from tests.simulation.checks.latches import Latches
from tests.simulation.checks.late_requests import LateRequests
from tests.simulation.checks.leftovers import Leftovers
from tests.simulation.checks.losses import Losses
from tests.simulation.checks.order import Order
from tests.simulation.checks.progress import Progress
from tests.simulation.checks.rate_waiters import RateWaiters
from tests.simulation.checks.rates import Rates
from tests.simulation.checks.runs import Runs
from tests.simulation.checks.tokens import Tokens
from tests.simulation.checks.transfers import Transfers
from tests.simulation.checks.writes import Writes

OF_LOCKS = (Exclusion, Tokens, Order, Losses, Writes, LateRequests, Leftovers, Progress, Errors)
OF_COORDINATION = (Runs, Rates, RateWaiters, Elections, Transfers, Latches, FreeWaits)


class Checks:
    """Has the events of `Check`, and passes each to the checks that act on it."""

    def __init__(self, world, truth, history, coordination):
        kinds = OF_LOCKS + (OF_COORDINATION if coordination else ())
        checks = [kind(world, truth, history) for kind in kinds]
        for event in (name for name in vars(Check) if not name.startswith("_")):
            handlers = [getattr(each, event) for each in checks if event in vars(type(each))]
            setattr(self, event, _calling(handlers))


def _calling(handlers):
    def call(*arguments):
        for handler in handlers:
            handler(*arguments)

    return call
