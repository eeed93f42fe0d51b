import base64
import gzip
import json

import pytest
from google.adk.agents import LlmAgent
from google.genai import types
from hypothesis import given, settings
from hypothesis import strategies as st

from adk_function.errors import PROBLEMS
from adk_function.models.request import MAX_PARTS, MAX_TURNS
from tests.adk_function.support.gemini import ModelTurn, build_tool_call
from tests.adk_function.support.replies import (
    get_model_turns,
    get_status_and_code,
    parse_sse_events,
)

JSON = {"content-type": "application/json"}
HISTORY = [{"role": "user", "content": "one"}, {"role": "Assistant", "parts": [{"text": "two"}]}]
EARLIER = [("user", "one"), ("model", "two")]


def build_message_body(*parts):
    return {"new_message": {"parts": list(parts)}}


def build_history_body(*history):
    return {"new_message": "hi", "history": list(history)}


def build_image_part(data):
    return {"inline_data": {"mime_type": "image/png", "data": data}}


async def test_history_reaches_every_model_call(serve, gemini):
    def read_data() -> dict:
        return {}

    gemini.enqueue_responses(build_tool_call("read_data"), "done")
    client = await serve(LlmAgent(name="root", tools=[read_data]))
    await client.post("/", json=build_history_body(*HISTORY))
    assert get_model_turns(gemini.bodies[0]) == [*EARLIER, ("user", "hi")]
    assert get_model_turns(gemini.bodies[1]) == [
        *EARLIER,
        ("user", "hi"),
        ("model", ""),
        ("user", ""),
    ]


async def test_reply_content_is_valid_history_with_its_thought_signature(serve, gemini):
    gemini.enqueue_responses(ModelTurn([{"text": "one", "thoughtSignature": "-_8="}]), "two")
    client = await serve()
    first = (await client.post("/", json={"new_message": "hi"})).json()
    assert first["content"]["parts"] == [{"text": "one", "thought_signature": "+/8="}]
    await client.post("/", json=build_history_body(first["content"]))
    assert gemini.bodies[1]["contents"][0]["parts"] == [{"text": "one", "thoughtSignature": "-_8="}]


@pytest.mark.parametrize(
    "body",
    [
        {"newMessage": {"role": "user", "parts": [{"text": "hi"}]}, "appName": "x", "userId": "u"},
        {"new_message": "hi", "history": None, "streaming": None, "invocation_id": None},
        {"new_message": "hi", "history": [], "sessionId": "label"},
        {"new_message": "hi", "conversation": "new", "sessionId": "label"},
        {"new_message": types.UserContent("hi").model_dump(mode="json")},
    ],
)
async def test_field_aliases_and_nulls_are_accepted(serve, body):
    assert (await (await serve()).post("/", json=body)).json()["text"] == "You said: hi"


async def test_byte_order_mark_and_mixed_case_content_type_are_accepted(serve):
    headers = {"content-type": "Application/JSON; charset=UTF-8"}
    body = '\ufeff{\r\n"new_message": "é"\r\n}'.encode()
    response = await (await serve()).post("/", content=body, headers=headers)
    assert response.json()["text"] == "You said: é"


@pytest.mark.parametrize("data", ["+/+/+w==", "-_-_-w", "+/+/\r\n+w==\r\n"])
async def test_common_base64_variants_are_accepted(serve, gemini, data):
    await (await serve()).post("/", json=build_message_body(build_image_part(data)))
    sent = gemini.bodies[0]["contents"][0]["parts"][0]["inlineData"]["data"]
    assert base64.urlsafe_b64decode(sent) == b"\xfb\xff\xbf\xfb"


async def test_accept_header_selects_streaming(serve):
    headers = {"accept": "Text/Event-Stream"}
    response = await (await serve()).post("/", json={"new_message": "hi"}, headers=headers)
    assert parse_sse_events(response.text)[-1][0] == "result"


@pytest.mark.parametrize(
    ("body", "field_name"),
    [
        ({"invocation_id": "e-1"}, "invocation_id"),
        ({"new_message": "hi", "functionCallEventId": "1"}, "functionCallEventId"),
        ({"new_message": 5, "rewind_before_invocation_id": ""}, "rewind_before_invocation_id"),
        ({"new_message": "hi", "session_id": "s"}, "session_id"),
        (build_message_body({"functionResponse": {}}, {"unknown": 1}), "functionResponse"),
        (
            build_history_body({"role": "nobody", "parts": [{"function_call": {"name": "f"}}]}),
            "function_call",
        ),
    ],
)
async def test_continuation_is_rejected_with_the_field_name(serve, gemini, body, field_name):
    response = await (await serve()).post("/", json=body)
    assert get_status_and_code(response) == (422, "continuation_not_supported")
    assert field_name in response.json()["detail"]
    assert not gemini.bodies


@pytest.mark.parametrize(
    ("body", "pointer"),
    [
        ([], ""),
        ({}, "/new_message"),
        ({"new_message": " \n"}, "/new_message"),
        ({"new_message": ["secret"]}, "/new_message"),
        ({"new_message": "hi", "newMessage": "secret"}, "/newMessage"),
        ({"new_message": "hi", "a/b": "secret"}, "/a~1b"),
        ({"new_message": "hi", "streaming": "secret"}, "/streaming"),
        ({"new_message": "hi", "user_id": ""}, "/user_id"),
        ({**build_history_body(*HISTORY), "conversation": "secret"}, "/history"),
        ({"new_message": {"role": "model", "parts": [{"text": "hi"}]}}, "/new_message/role"),
        (build_message_body(), "/new_message"),
        (build_message_body({"text": ""}), "/new_message"),
        (build_message_body({"text": "hi", **build_image_part("AA==")}), "/new_message/parts/0"),
        (
            build_message_body({"file_data": {"file_uri": "gs://secret"}}),
            "/new_message/parts/0/file_data",
        ),
        (build_message_body({"executable_code": {}}), "/new_message/parts/0/executable_code"),
        (build_message_body(build_image_part("secret!")), "/new_message/parts/0/inline_data/data"),
        (build_history_body({"role": "secret", "content": "hi"}), "/history/0/role"),
        (
            build_history_body({"role": "user", "content": "a", "parts": [{"text": "b"}]}),
            "/history/0",
        ),
        (
            build_history_body({"role": "user", "content": "a", "author": "secret"}),
            "/history/0/author",
        ),
    ],
)
async def test_invalid_field_has_a_pointer_and_its_value_is_not_echoed(
    serve, gemini, body, pointer
):
    response = await (await serve()).post("/", json=body)
    assert get_status_and_code(response) == (422, "invalid_request")
    assert [error["pointer"] for error in response.json()["errors"]] == [pointer]
    assert "secret" not in response.text
    assert not gemini.bodies


async def test_body_limit_applies_with_and_without_content_length(serve):
    async def iter_chunks(data):
        yield data[:50]
        yield data[50:]

    client, body = await serve(max_body_bytes=100), b'{"new_message": "hi"}'.ljust(100)
    for send in (bytes, iter_chunks):
        assert (await client.post("/", content=send(body), headers=JSON)).status_code == 200
        response = await client.post("/", content=send(body + b" "), headers=JSON)
        assert get_status_and_code(response) == (413, "request_too_large")


async def test_turn_and_part_limits_are_enforced_exactly(serve, gemini):
    client, turn = await serve(), {"role": "user", "content": "a"}
    await client.post("/", json=build_history_body(*[turn] * MAX_TURNS))
    assert len(gemini.bodies[0]["contents"]) == MAX_TURNS + 1
    for body in (
        build_history_body(*[turn] * (MAX_TURNS + 1)),
        build_message_body(*[{"text": "a"}] * (MAX_PARTS + 1)),
    ):
        assert get_status_and_code(await client.post("/", json=body)) == (413, "request_too_large")


async def test_health_index_and_http_errors_have_the_documented_responses(serve, gemini):
    client = await serve()
    assert (await client.get("/health")).json() == {"status": "ok"}
    assert not gemini.bodies
    assert (await client.post("/", json=(await client.get("/")).json()["example"])).is_success
    assert get_status_and_code(await client.get("/nowhere")) == (404, "not_found")
    assert get_status_and_code(await client.post("/", content="{}")) == (
        415,
        "unsupported_media_type",
    )
    rejected = await client.put("/")
    assert (get_status_and_code(rejected), rejected.headers["allow"]) == (
        (405, "method_not_allowed"),
        "GET, POST",
    )
    assert rejected.headers["x-request-id"] == rejected.json()["request_id"]


WORDS = """new_message history state_delta user_id session_id streaming role parts content text
    inline_data mime_type data thought_signature function_call user model image/png AA== count note
    messages type image_url url response_format json_schema message subscription specversion
    conversation new file_data file_uri source value context state forwardedProps encryptedValue"""
words = st.sampled_from(WORDS.split())
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
)
valid = st.sampled_from(
    [
        build_history_body(*HISTORY),
        {"messages": [{"role": "user", "content": "hi"}], "threadId": "t", "runId": "r"},
    ]
)
nearly_valid = st.builds(dict.__or__, valid, st.dictionaries(words, values, max_size=2))


@settings(max_examples=500)
@given(
    path=st.sampled_from(["/", "/", "/v1/chat/completions", "/events", "/ag-ui"]),
    body=st.binary() | (values | nearly_valid).map(json.dumps),
)
def test_arbitrary_body_returns_a_reply_or_a_documented_client_error(worker, http, path, body):
    response = http.post(worker.url + path, content=body, headers=JSON)
    if response.status_code == 200:
        assert "You said" in response.text
    else:
        problem = response.json().get("error") or response.json()
        assert PROBLEMS[problem["code"]].status == response.status_code < 500


async def test_value_count_limit_ignores_json_inside_strings(serve):
    client, flood = await serve(), [{}] * 300_000
    assert get_status_and_code(await client.post("/", json={"app_name": flood})) == (
        413,
        "request_too_large",
    )
    assert (
        await client.post("/", json=build_message_body({"text": f'"{flood}'}, {"text": "hi"}))
    ).is_success


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b"{secret", "key must be a string at line 1 column 2"),
        (b'{"secret": 1,}', "trailing comma"),
        (b'{"a": NaN}', "column 7"),
        (b'"\\ud800"', "escape"),
        (b'"\xe9"', "not UTF-8"),
        ('{"a": 1}'.encode("utf-16"), "UTF-16"),
        (gzip.compress(b"{}", mtime=0), "gzip"),
        (b"[" * 202 + b"]" * 202, "nested too deep"),
    ],
)
async def test_invalid_json_returns_400_with_the_cause(serve, body, cause):
    response = await (await serve()).post("/", content=body, headers=JSON)
    assert get_status_and_code(response) == (400, "invalid_json")
    assert cause in response.json()["detail"]
    assert "secret" not in response.text


@pytest.mark.parametrize(
    ("uri", "is_allowed"),
    [
        ("gs://bucket/in/a.pdf", True),
        ("gs://bucket/in/deep/a..b.pdf", True),
        ("https://files.example/a.pdf", True),
        ("gs://bucket/inbox/a.pdf", False),
        ("gs://bucket/in/../a.pdf", False),
        ("gs://bucket/in/%2E%2e/a.pdf", False),
        ("gs://bucket/in/..\\a.pdf", False),
        ("https://files.example.org/a.pdf", False),
        ("https://files.example@other.example/a.pdf", False),
    ],
)
async def test_file_uri_must_match_an_allowed_prefix(serve, gemini, uri, is_allowed):
    client = await serve(file_uri_prefixes="gs://bucket/in, https://files.example/")
    part = {"file_data": {"file_uri": uri}}
    chat = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": uri}}]}]
    responses = [
        await client.post("/", json=build_message_body(part)),
        await client.post("/", json=build_history_body({"role": "user", "parts": [part]})),
        await client.post("/v1/chat/completions", json={"messages": chat}),
    ]
    assert [r.status_code for r in responses] == [200 if is_allowed else 422] * 3
    sent = [body["contents"][0]["parts"][0] for body in gemini.bodies]
    assert (
        sent == [{"fileData": {"file_uri": uri, "mime_type": "application/pdf"}}] * 3 * is_allowed
    )
