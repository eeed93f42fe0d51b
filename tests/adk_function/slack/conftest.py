import pytest

from adk_function.slack import map_event, on_reply
from tests.adk_function.support.pubsub import TOPIC, build_wrapped_push
from tests.adk_function.support.slack import FakeSlackServer, build_event_payload, sign_payload


class Bot:
    """The bot in-process, with a queue whose jobs the test pushes."""

    def __init__(self, client, pubsub):
        self.client, self.pubsub = client, pubsub

    async def send_event(self, message, **fields):
        payload = build_event_payload(message, **fields)
        return (await self.client.post("/events", **sign_payload(payload))).status_code

    async def push_job(self, index=-1, attempt=1):
        push = build_wrapped_push(self.pubsub.messages[index])
        push["json"]["deliveryAttempt"] = attempt
        return (await self.client.post("/events", **push)).status_code

    async def answer_message(self, message):
        """Send the event for `message`, run its job once, and return the status of the push."""
        assert await self.send_event(message) == 202
        return await self.push_job()


@pytest.fixture
def slack(gemini, monkeypatch):
    with FakeSlackServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def start_bot(serve, slack, pubsub, tmp_path):
    async def start_instance(root=None, **options):
        defaults = {
            "map_event": map_event,
            "on_reply": on_reply,
            "idempotency_uri": tmp_path.as_uri(),
            "queue_topic": TOPIC,
        }
        return Bot(await serve(root, **defaults | options), pubsub)

    return start_instance


@pytest.fixture
async def bot(start_bot):
    return await start_bot()
