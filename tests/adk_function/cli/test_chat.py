import io
from argparse import Namespace

from adk_function.cli import chat


def test_pending_approvals_are_decided_in_one_request(monkeypatch, capsys):
    pending = [
        {"id": name, "tool": "refund", "arguments": {"note": "\x1b[2J"}, "hint": "Refund?"}
        for name in ("a", "b")
    ]
    replies = [{"conversation": "v1.first", "pending_approvals": pending}, {}]
    bodies = []

    def stream_events(url, body):
        bodies.append(body)
        yield "result", replies.pop(0)

    monkeypatch.setattr(chat, "stream_events", stream_events)
    monkeypatch.setattr("sys.stdin", io.StringIO("Refund both.\nmaybe\nYes\nn\n"))
    chat.run_command(Namespace(url="", fields={"user_id": "ann"}))
    assert bodies[1] == {
        "conversation": "v1.first",
        "streaming": True,
        "user_id": "ann",
        "approvals": [{"id": "a", "approved": True}, {"id": "b", "approved": False}],
    }
    assert r'[approval] refund {"note": "\u001b[2J"} Refund?' in capsys.readouterr().out
