"""A stand-in for the shop's API. Its records last as long as the process."""

from dataclasses import dataclass
from typing import Any

ORDERS: dict[str, dict[str, Any]] = {
    "1042": {"status": "shipped", "arrives": "Thursday", "total": 80, "email": "buyer@example.com"},
    "1043": {"status": "packed", "arrives": "Monday", "total": 640, "email": "buyer@example.com"},
}
REFUND_LIMITS = {"standard": 50, "gold": 500}


class ShopError(Exception):
    """The shop rejected a request. The message is meant for the customer."""


@dataclass(frozen=True)
class Refund:
    order_id: str
    email: str
    amount: float


class Shop:
    """Enforces the refund limits itself.

    A limit in session state would not hold, because a caller can start a new conversation or send
    an older conversation token.
    """

    def __init__(self) -> None:
        self.refunds_by_key: dict[str, Refund] = {}

    async def get_order(self, order_id: str) -> dict[str, Any]:
        """Return an order. Raises `ShopError` if there is none."""
        if order_id not in ORDERS:
            raise ShopError("There is no such order.")
        return ORDERS[order_id]

    async def create_refund(self, order_id: str, amount: float, tier: str, key: str) -> None:
        """Refund `amount` at most once for each idempotency `key`. Raises `ShopError`."""
        order, limit = await self.get_order(order_id), REFUND_LIMITS[tier]
        if key in self.refunds_by_key:
            raise ShopError("That refund was already made. A second refund needs a new message.")
        refund = Refund(order_id, order["email"], amount)
        refunds = [*self.refunds_by_key.values(), refund]
        if round(sum(r.amount for r in refunds if r.email == refund.email), 2) > limit:
            raise ShopError(f"Refunds above ${limit} need a member of staff.")
        if round(sum(r.amount for r in refunds if r.order_id == order_id), 2) > order["total"]:
            raise ShopError("That is more than is left to refund on the order.")
        self.refunds_by_key[key] = refund
