import json

from google.adk import Agent, Context
from pydantic import BaseModel, Field

from adk_function import Delivery
from tests.adk_function.support.gemini import build_tool_prompt
from tests.adk_function.support.pubsub import TOPIC


class State(BaseModel):
    count: int = 0
    token: str | None = Field(None, alias="temp:token")


class RefundApp:
    """An agent that maps each event body to a Delivery, and records its refunds and replies."""

    def __init__(self, serve, store):
        self.serve, self.store = serve, store
        self.mapped, self.refunds, self.replies = [], [], []

    def map_event(self, headers, body):
        self.mapped.append(body)
        defaults = {"message": build_tool_prompt("refund"), "key": "k", "background": True}
        return Delivery(**defaults | json.loads(body))

    async def on_reply(self, delivery, outcome):
        self.replies.append((delivery, outcome))

    async def start_instance(self, **options):
        def refund(tool_context: Context) -> dict:
            self.refunds.append(tool_context.state.get("temp:token"))
            return {"refunded": True}

        defaults = {
            "state": State,
            "map_event": self.map_event,
            "on_reply": self.on_reply,
            "idempotency_uri": self.store.as_uri(),
            "queue_topic": TOPIC,
        }
        return await self.serve(Agent(name="root", tools=[refund]), **defaults | options)
