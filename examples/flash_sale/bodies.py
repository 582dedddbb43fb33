"""What a request may say, and what it is told if it says anything else."""

from typing import Annotated

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from .answers import Answer
from .shop import DEFAULT_STOCK

MOST_STOCK = 1_000_000
LONGEST_USER = 40

RULES = {
    "stock": f"The stock must be a whole number from 0 to {MOST_STOCK:,}.",
    "user": f"The user id must be 1 to {LONGEST_USER} printable characters.",
    "lock": "The lock must be true or false.",
}


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class StockBody(Body):
    stock: int = Field(default=DEFAULT_STOCK, ge=0, le=MOST_STOCK)


class RushBody(StockBody):
    lock: bool = True


class PurchaseBody(Body):
    user: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=LONGEST_USER)
    ]

    @field_validator("user")
    @classmethod
    def printable(cls, user: str) -> str:
        if not user.isprintable():
            raise ValueError(RULES["user"])
        return user


def explain(error: RequestValidationError) -> Answer:
    """The rule that was broken, without the input, which may be huge."""
    first = error.errors()[0]
    rule = None if first["type"] == "extra_forbidden" else RULES.get(first["loc"][-1])
    return Answer(422, "invalid", rule or "The body must be a JSON object with no unknown fields.")
