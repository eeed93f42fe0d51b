"""The servers that this function is compared with."""

import json
import uuid
from typing import Any

from tests.adk_function.support.processes import ServerProcess, start_adk_server

from .targets import Environment, PreparedRequest, Target
from .workloads import Workload

SESSIONS_PATH = "/apps/agent/users/user/sessions"
ADK_SERVER_OPTIONS = (
    "--session_service_uri=memory://",
    "--artifact_service_uri=memory://",
    "--log_level=warning",
    "--no-reload",
)


class BareTarget(Target):
    """The function in bare.py."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(environment, FUNCTION_SOURCE="bare.py")


class AdkServerTarget(Target):
    """`adk api_server` in its fastest configuration. A conversation is a session id.

    The history is stored before the measurement starts.
    """

    def start_process(self) -> ServerProcess:
        project, bin_directory, _ = self.environment
        env = {"ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS": "false", **self.env}
        return start_adk_server(
            "api_server", project, *ADK_SERVER_OPTIONS, bin_directory=bin_directory, **env
        )

    async def prepare_request(self, workload: Workload) -> PreparedRequest:
        events = [
            {
                "author": "user" if turn["role"] == "user" else "support",
                "invocationId": f"earlier-{index // 2}",
                "content": {"role": turn["role"], "parts": [{"text": turn["content"]}]},
            }
            for index, turn in enumerate(workload.history)
        ]
        if workload.exchange_count:  # Each request gets a copy. ADK rejects a caller's actions.
            session_id = await self.get_conversation(workload)
            async with self.http.get(f"{SESSIONS_PATH}/{session_id}") as response:
                stored = (await response.json())["events"]
            events += [{k: v for k, v in event.items() if k != "actions"} for event in stored]
        return self.build_request(workload, await self.start_conversation(*events))

    async def release_request(self, request: PreparedRequest) -> None:
        async with self.http.delete(f"{SESSIONS_PATH}/{json.loads(request.body)['session_id']}"):
            pass

    async def start_conversation(self, *events: object) -> str:
        session_id = uuid.uuid4().hex
        body = {"session_id": session_id, "events": events}
        async with self.http.post(SESSIONS_PATH, json=body) as response:
            assert response.status == 200, await response.text()
        return session_id

    async def send_turn(self, workload: Workload, conversation: Any) -> Any:
        await self.send_request(self.build_request(workload, conversation))
        return conversation

    def build_request(self, workload: Workload, conversation: Any) -> PreparedRequest:
        body = {
            "app_name": "agent",
            "user_id": "user",
            "session_id": conversation,
            "new_message": workload.message,
            "state_delta": {"marker": workload.marker},
            "streaming": workload.streaming,
        }
        path = "/run_sse" if workload.streaming else "/run"
        return PreparedRequest(workload, path, json.dumps(body).encode())
