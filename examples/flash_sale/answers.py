"""Everything that a buyer can be told, with its HTTP status."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    status: int
    outcome: str
    message: str
    stock: int | None = None  # What a purchase or a restock left in stock.


class Refusal(Exception):
    """Ends a request with this answer."""

    def __init__(self, answer: Answer) -> None:
        super().__init__(answer.message)
        self.answer = answer


def bought(left: int) -> Answer:
    return Answer(200, "bought", f"Bought one, which leaves {left:,}.", left)


def started(stock: int) -> Answer:
    return Answer(200, "started", f"The sale is on, with {stock:,} in stock.", stock)


UNKNOWN_PRODUCT = Answer(404, "unknown_product", "There is no such product.")
NOT_STARTED = Answer(409, "not_started", "The sale has not started yet.")
RUSH_RUNNING = Answer(409, "rush_running", "A rush is running. Try again when it is over.")
SOLD_OUT = Answer(410, "sold_out", "Sold out.")
BUSY = Answer(429, "busy", "The shop was busy, and nothing was changed.")
LOCK_LOST = Answer(503, "lock_lost", "The lock was lost before the work was done.")
UNAVAILABLE = Answer(
    503, "unavailable", "Redis is unavailable. If you changed something, check before you retry."
)
