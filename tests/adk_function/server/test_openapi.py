import subprocess

from google.adk.agents import LlmAgent, SequentialAgent
from jsonschema import Draft202012Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from pydantic import BaseModel, Field

from adk_function.errors import PROBLEMS
from tests.adk_function.support.processes import BIN, TESTS


class Line(BaseModel):
    name: str


class Basket(BaseModel):
    lines: list[Line]


class RequestState(BaseModel):
    name: str = Field(alias="user:name")


async def test_openapi_document_is_valid_and_describes_the_agent(serve, gemini):
    root = SequentialAgent(name="steps", sub_agents=[LlmAgent(name="a", output_schema=Basket)])
    client = await serve(root, state=RequestState)
    document = (await client.get("/openapi.json")).json()
    OpenAPIV31SpecValidator(document).validate()

    def matches_schema(name, value):
        schema = {**document, "$ref": f"#/components/schemas/{name}"}
        return Draft202012Validator(schema).is_valid(value)

    gemini.enqueue_responses('{"lines": [{"name": "pen"}]}')
    request = {"new_message": "hi", "history": None, "state_delta": {"user:name": "A"}}
    reply = (await client.post("/", json=request)).json()
    assert matches_schema("AgentRequest", request)
    assert not matches_schema(
        "AgentRequest", {**request, "state_delta": {"user:name": "A", "other": 1}}
    )
    assert not matches_schema("AgentRequest", {"new_message": "hi"})
    assert matches_schema("Reply", reply)
    assert not matches_schema("Reply", {**reply, "output": {"lines": [{"name": 1}]}})
    assert all(code in str(document["paths"]["/"]) for code in PROBLEMS)


def test_schemathesis_finds_no_mismatch(start_worker, tmp_path):
    with start_worker(AGENT_IDEMPOTENCY_URI=(tmp_path / "store").as_uri()) as server:
        config = ["--config-file", TESTS / "server" / "schemathesis.toml"]
        command = [BIN / "schemathesis", *config, "run", f"{server.url}/openapi.json"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
