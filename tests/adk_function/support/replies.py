import json
import os
from typing import Any

import pytest


def parse_sse_events(text: str) -> list[tuple[str, Any]]:
    """Return the name and the parsed data of each server-sent event in `text`."""
    frames = [frame.split("\n") for frame in text.split("\n\n") if frame.startswith("event: ")]
    return [(name.removeprefix("event: "), json.loads(data[6:])) for name, data in frames]


def get_outcome(response: Any) -> Any:
    """Return the reply or the problem in a streamed or unstreamed `response`."""
    is_stream = response.headers["content-type"].startswith("text/event-stream")
    return parse_sse_events(response.text)[-1][1] if is_stream else response.json()


def get_text_deltas(text: str) -> list[str]:
    return [data["text"] for name, data in parse_sse_events(text) if name == "delta"]


def get_status_and_code(response: Any) -> tuple[int, str]:
    assert response.headers["content-type"] == "application/problem+json", response.text
    return response.status_code, response.json()["code"]


def get_model_turns(body: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the role and the text of each turn in the model request `body`."""
    return [(c["role"], "".join(p.get("text", "") for p in c["parts"])) for c in body["contents"]]


def require_tool(location: object, tool_name: str) -> None:
    if not location:
        (pytest.fail if os.getenv("REQUIRE_TOOLS") else pytest.skip)(
            f"{tool_name} is not installed"
        )
