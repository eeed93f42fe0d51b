"""A few rules that stand in for Gemini, so that the sample runs with no key."""

import re
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types


class DemoModel(BaseLlm):
    """Looks up or refunds the order that was last named."""

    model: str = "demo"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse]:
        """Yield one response, with a tool call or text."""
        parts = [part for content in llm_request.contents for part in content.parts or ()]
        zero_usage = types.GenerateContentResponseUsageMetadata(
            prompt_token_count=0, candidates_token_count=0
        )
        content = types.Content(role="model", parts=[choose_next_part(parts)])
        yield LlmResponse(content=content, usage_metadata=zero_usage)


def choose_next_part(parts: list[types.Part]) -> types.Part:
    """Call a tool, or report its result."""
    if result := parts[-1].function_response:
        return create_text_part(describe_result(result.response or {}))
    order_ids = re.findall(r"(?i)\border\W+(\d+)", " ".join(part.text or "" for part in parts))
    if not order_ids:
        return create_text_part("Ask me about order 1042, or to refund $20 on it.")
    if refund := re.search(r"(?i)refund[^$]{0,80}\$(\d+(\.\d+)?)", parts[-1].text or ""):
        args = {"order_id": order_ids[-1], "amount": float(refund[1])}
        return types.Part.from_function_call(name="refund_order", args=args)
    return types.Part.from_function_call(name="look_up_order", args={"order_id": order_ids[-1]})


def describe_result(result: dict[str, Any]) -> str:
    """Format a tool's result as a sentence."""
    if "error" in result:
        return str(result["error"])
    if "refunded" in result:
        return "I refunded ${refunded:.2f} on order {order_id}.".format(**result)
    return "Order {order_id} is {status} and arrives on {arrives}.".format(**result)


def create_text_part(text: str) -> types.Part:
    """Return `text` with a prefix that identifies this model."""
    return types.Part(text=f"[demo model] {text}")
