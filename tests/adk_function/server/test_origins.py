"""CORS, and the checks of `Origin` and `Host`."""

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from adk_function import Principal
from tests.adk_function.support.routes import RUN_PATHS, post_turn

ORIGIN = "https://app.example"


@pytest.mark.parametrize("path", [*RUN_PATHS, "/events"])
@pytest.mark.parametrize("header", [{"origin": "https://evil.example"}, {"host": "evil.example"}])
async def test_foreign_page_cannot_call_a_local_server(serve, path, header):
    headers = {"content-type": "text/plain", **header}
    response = await (await serve()).post(path, content="{}", headers=headers)
    assert (response.status_code, "forbidden" in response.text) == (403, True)


@pytest.mark.parametrize(
    ("mode", "headers", "expected_status"),
    [
        ("local", {"origin": "null"}, 403),
        ("local", {"origin": "http://localhost.evil.example"}, 403),
        ("local", {"origin": "http://evil.example", "host": "evil.example"}, 403),
        ("local", {"host": "127.0.0.1.evil.example"}, 403),
        ("local", {"origin": "http://localhost:5173", "host": "LOCALHOST:8080"}, 200),
        ("local", {"origin": "http://function"}, 200),
        ("local", {"host": "[::1]:8080"}, 200),
        ("local", {"origin": ORIGIN, "host": "app.example"}, 200),
        ("iam", {"origin": "https://evil.example", "host": "a.run.app"}, 200),
        ("public", {"origin": "https://evil.example", "host": "a.run.app"}, 403),
        ("public", {"origin": "http://localhost:5173", "host": "a.run.app"}, 403),
        ("public", {"origin": "https://a.run.app", "host": "a.run.app"}, 200),
        ("public", {"origin": ORIGIN, "host": "a.run.app"}, 200),
    ],
)
async def test_origin_and_host_rules(serve, monkeypatch, mode, headers, expected_status):
    if mode != "local":
        monkeypatch.setenv("K_SERVICE", "orders")
    principal = Principal("ann") if mode == "public" else None
    client = await serve(principal=principal, cors_origins="HTTPS://App.example:443/")
    assert (await post_turn(client, "/", headers=headers)).status_code == expected_status


async def test_webhook_server_accepts_a_tunnels_host_but_no_foreign_origin(serve):
    client = await serve(routes="/events", map_event=lambda headers, body: None)
    headers = {"host": "tunnel.example"}
    assert (await client.post("/events", headers=headers)).status_code == 204
    headers["origin"] = "https://tunnel.example"
    assert (await client.post("/events", headers=headers)).status_code == 403


@pytest.mark.parametrize(("host", "expected_status"), [("testserver", 200), ("192.0.2.1", 403)])
async def test_mounted_server_accepts_an_in_process_clients_host(serve, host, expected_status):
    transport = httpx.ASGITransport(Starlette(routes=[Mount("/agent", (await serve()).server)]))
    async with httpx.AsyncClient(transport=transport, base_url=f"http://{host}/agent") as client:
        assert (await post_turn(client, "/")).status_code == expected_status


def test_real_server_rejects_a_foreign_host(start_worker, http):
    with start_worker() as server:
        response = http.post(server.url, json={"new_message": "hi"}, headers={"host": "a.example"})
        assert (response.status_code, server.post("hi").status_code) == (403, 200)


@pytest.mark.parametrize("path", RUN_PATHS)
async def test_listed_origin_can_read_replies_and_errors(serve, path):
    client = await serve(principal=Principal("ann"), cors_origins=[ORIGIN])
    headers = {"origin": ORIGIN}
    reply = await post_turn(client, path, headers=headers)
    error = await client.post(path, content="{", headers=headers)
    assert "You said" in reply.text
    for response in (reply, error):
        assert response.headers["access-control-allow-origin"] == ORIGIN
        exposed = response.headers["access-control-expose-headers"].split(", ")
        custom = {name for name in response.headers if name.startswith(("x-", "mcp-"))}
        assert custom - {"x-accel-buffering"} <= set(exposed)


@pytest.mark.parametrize(("origin", "expected"), [(ORIGIN, ORIGIN), ("https://a.example", None)])
async def test_preflight_needs_a_listed_origin_and_no_credentials(serve, origin, expected):
    client = await serve(auth_issuer="http://127.0.0.1:9", auth_audience="a", cors_origins=[ORIGIN])
    names = "authorization,idempotency-key,mcp-method,x-stainless-os"
    headers = {"access-control-request-method": "POST", "access-control-request-headers": names}
    response = await client.options("/mcp", headers={"origin": origin, **headers})
    assert response.headers.get("access-control-allow-origin") == expected
    assert response.headers["access-control-allow-headers"] == names


async def test_default_settings_add_no_cors_header(serve):
    response = await post_turn(await serve(), "/", headers={"origin": "http://localhost:3000"})
    assert [name for name in response.headers if name.startswith(("access-", "vary"))] == []
