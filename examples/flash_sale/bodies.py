"""What a request may say, and what it is told if it says anything else."""

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, field_validator

from .answers import Answer
from .shop import DEFAULT_STOCK
from .typed import MOST_STOCK, STOCK_RULE, USER_RULE, read_stock, read_user

LONGEST_ORDER = 100

RULES = {
    "stock": STOCK_RULE,
    "user": USER_RULE,
    "order": f"The order id must be a string of 1 to {LONGEST_ORDER} characters.",
    "lock": "The lock must be true or false.",
}


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class StockBody(Body):
    stock: int = Field(default=DEFAULT_STOCK, ge=0, le=MOST_STOCK)

    @field_validator("stock", mode="before")
    @classmethod
    def as_typed(cls, stock: object) -> object:
        return read_stock(stock) if isinstance(stock, str) else stock


class RushBody(StockBody):
    lock: bool = True


class PurchaseBody(Body):
    user: str = Field(min_length=1)
    order: str | None = Field(default=None, min_length=1, max_length=LONGEST_ORDER)

    @field_validator("user")
    @classmethod
    def as_typed(cls, user: str) -> str:
        return read_user(user)


def explain(error: RequestValidationError) -> Answer:
    """The rule that was broken, without the input, which may be huge."""
    first = error.errors()[0]
    if first["type"] == "value_error":
        return Answer(422, "invalid", str(first["ctx"]["error"]))
    rule = None if first["type"] == "extra_forbidden" else RULES.get(first["loc"][-1])
    return Answer(422, "invalid", rule or "The body must be a JSON object with no unknown fields.")
