"""The sample's tools. They are `async`, so one instance can serve many requests at once."""

import logging
from typing import Any

from google.adk.agents import Context

from adk_function import idempotency_key, safe_to_repeat

from .shop import Shop, ShopError

logger = logging.getLogger(__name__)

shop = Shop()


@safe_to_repeat
async def look_up_order(order_id: str, tool_context: Context) -> dict[str, Any]:
    """Get an order's status, day of arrival, total in dollars and contact address."""
    try:
        # A real call would authenticate with tool_context.state["temp:api_token"].
        order = await shop.get_order(order_id)
    except ShopError as error:
        return {"error": str(error)}
    tool_context.state["last_order_id"] = order_id
    return {"order_id": order_id, **order}


async def refund_order(order_id: str, amount: float, tool_context: Context) -> dict[str, Any]:
    """Refund an amount in dollars on an order."""
    # A retry of this turn gets the same key, and another order or amount gets a different one.
    reference = idempotency_key("refund", order_id, f"{amount:.2f}")[:12]
    tier = tool_context.state.get("customer_tier", "standard")
    try:
        await shop.create_refund(order_id, amount, tier, key=reference)
    except ShopError as error:
        return {"error": str(error)}
    logger.info("Refund %s issued.", reference)
    return {"order_id": order_id, "refunded": amount, "reference": reference}
