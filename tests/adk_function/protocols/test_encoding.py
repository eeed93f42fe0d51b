import json

from pydantic_core import to_json

from adk_function.models.reply import Reply
from adk_function.protocols.encoding import build_reply_response


async def test_reply_with_a_token_has_the_fields_that_pydantic_writes(serve):
    client = await serve(conversation_keys=["k" * 32])
    response = await client.post("/", json={"new_message": 'é "}', "conversation": "new"})
    reply = Reply.model_validate_json(response.content)
    assert reply.conversation.startswith("v1.")
    assert json.loads(build_reply_response(reply).body) == json.loads(to_json(reply))
