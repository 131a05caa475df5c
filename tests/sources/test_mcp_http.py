import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse, Response, StreamingResponse
from mcp.server.mcpserver import Context, MCPServer

import ptc
from ptc.errors import SourceError
from ptc.sources.mcp import login, mcp_servers
from tests.sources.serving import serving, session_on, until, value
from tests.sources.test_mcp_stdio import PLAIN
from tests.support import server_command


def remote(url, **entry):
    return mcp_servers({"mcpServers": {"s": {"url": url, **entry}}})[0]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Gate:
    """A server of the newest revision, behind a gate that records requests and may answer in its place."""

    def __init__(self):
        self.headers = []
        self.answer = lambda request: None
        self.writes = 0
        server = MCPServer("modern", log_level="CRITICAL")

        @server.tool(annotations={"readOnlyHint": True})
        def add(a: int, b: int) -> int:
            return a + b

        @server.tool()
        async def write(hang: bool = False) -> str:
            self.writes += 1
            await asyncio.sleep(60 * hang)
            return "written"

        @server.tool()
        async def grow(ctx: Context) -> None:
            server.add_tool(add, name="grown")
            await ctx.notify_tools_changed()

        self.app = server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        instead = None
        if scope["type"] == "http":
            self.headers.append((request := Request(scope)).headers)
            instead = self.answer(request)
        await (instead or self.app)(scope, receive, send)

    def calls(self):
        return [headers for headers in self.headers if headers.get("mcp-method") == "tools/call"]


@asynccontextmanager
async def everything(transport, port):
    command = [server_command("mcp-server-everything"), transport]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"PORT": str(port)}, **quiet) as process:

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            await until(listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
async def gate():
    async with serving(gate := Gate()) as gate.origin:
        gate.url = f"{gate.origin}/mcp"
        yield gate


async def test_a_real_server_works_over_http_also_after_it_forgot_the_session():
    port = free_port()
    code = "await tools.s.echo(message='héllo')"
    async with everything("streamableHttp", port) as origin:
        context = session_on(remote(f"{origin}/mcp"))
        session = await context.__aenter__()
        assert await value(session, code) == "Echo: héllo"
    async with everything("streamableHttp", port):
        assert await value(session, code) == "Echo: héllo"
        await context.__aexit__(None, None, None)


async def test_a_real_server_works_over_sse_whether_or_not_the_file_says_so():
    async with everything("sse", free_port()) as origin:
        for entry in ({"type": "sse"}, {}):
            async with session_on(remote(f"{origin}/sse", **entry)) as session:
                assert await value(session, "await tools.s.echo(message='hi')") == "Echo: hi"


async def test_the_newest_revision_is_spoken_and_its_changes_are_followed(gate):
    async with session_on(remote(gate.url)) as session:
        assert await value(session, "await tools.s.add(a=1, b=2)") == {"result": 3}
        await value(session, "await tools.s.grow()")
        async with asyncio.timeout(30):
            while not (await session.run("await tools.s.grown(a=1, b=1)")).ok:
                await asyncio.sleep(0.02)
    assert gate.calls()[0]["mcp-protocol-version"] >= "2026"


async def test_each_session_sends_its_own_credentials_alone(gate, monkeypatch):
    monkeypatch.setenv("KEY", "the-hosts-key")
    server = remote(gate.url, headers={"X-Api-Key": "${KEY}", "X-Region": "eu"})
    async with ptc.Runtime(sources=[server], check="never") as runtime:
        for credentials in ({"s": "token-of-ann"}, {"s": {"X-Tenant-Key": "key-of-bob"}}, {}):
            async with runtime.session(credentials=credentials) as session:
                await value(session, "await tools.s.add(a=1, b=2)")
    names = ("authorization", "x-tenant-key", "x-api-key", "x-region")
    assert [tuple(map(headers.get, names)) for headers in gate.calls()] == [
        ("Bearer token-of-ann", None, None, "eu"),
        (None, "key-of-bob", None, "eu"),
        (None, None, "the-hosts-key", "eu"),
    ]
    assert set(server.secrets.values()) == {"the-hosts-key"}


@pytest.mark.parametrize(
    ("status", "outcome"), [(502, "unknown"), (202, "unknown"), (200, "unknown"), (403, "failed")]
)
async def test_a_write_that_a_gateway_answers_is_not_resent(gate, status, outcome):
    async with session_on(remote(gate.url)) as session:
        gate.answer = lambda request: (
            request.headers.get("mcp-name") == "write" and Response(status_code=status)
        )
        result = await session.run("await tools.s.write()")
        assert await value(session, "await tools.s.add(a=1, b=2)") == {"result": 3}
    assert [call.status for call in result.calls] == [outcome]
    assert status < 400 or f"HTTP {status}" in result.text
    assert [headers["mcp-name"] for headers in gate.calls()] == ["write", "add"]


async def test_a_write_is_unknown_when_its_server_stops_and_failed_while_that_is_down():
    port, first, second = free_port(), Gate(), Gate()
    async with serving(first, port) as origin:
        context = session_on(remote(f"{origin}/mcp"))
        session = await context.__aenter__()
        run = asyncio.create_task(session.run("await tools.s.write(hang=True)"))
        await until(lambda: first.writes)
    assert [call.status for call in (await run).calls] == ["unknown"]
    assert [call.status for call in (await session.run("await tools.s.write()")).calls] == ["failed"]
    async with serving(second, port):
        assert await value(session, "await tools.s.write()") == {"result": "written"}
        await context.__aexit__(None, None, None)
    assert (first.writes, second.writes) == (1, 1)


async def test_a_write_is_unknown_when_its_stream_breaks_and_cannot_be_resumed():
    async with serving(gate := Gate()) as origin:
        context = session_on(remote(f"{origin}/mcp"))
        session = await context.__aenter__()
        accepted = asyncio.Event()

        async def events():
            yield "id: 1\nretry: 200\ndata:\n\n"
            accepted.set()
            await asyncio.Future()

        gate.answer = lambda request: (
            request.headers.get("mcp-name") == "write"
            and StreamingResponse(events(), media_type="text/event-stream")
        )
        run = asyncio.create_task(session.run("await tools.s.write()"))
        await accepted.wait()
    assert [call.status for call in (await run).calls] == ["unknown"]
    await context.__aexit__(None, None, None)


@pytest.mark.parametrize("framing", ["json", "sse"])
async def test_lenient_json_is_read_as_over_stdio(framing):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-S", PLAIN, "--http", framing], **pipes) as server:
        try:
            async with session_on(remote(f"http://127.0.0.1:{int(server.stdout.readline())}")) as session:
                assert await value(session, "await tools.s.odd()") == ["half ?", "caf\ufffd", None]
        finally:
            server.kill()


async def test_a_headers_helper_runs_for_each_connection_and_its_output_is_secret(gate, tmp_path):
    (tmp_path / "headers.sh").write_text(
        'echo x >> runs; echo "{\\"X-Ticket\\": \\"ticket-of-$CLAUDE_CODE_MCP_SERVER_NAME-$(wc -l < runs)\\"}"'
    )
    entry = {"url": gate.url, "headers": {"x-ticket": "old"}, "headersHelper": "sh ./headers.sh"}
    (tmp_path / ".mcp.json").write_text(json.dumps({"s": entry}))
    async with session_on(*mcp_servers(tmp_path / ".mcp.json")) as session:
        gate.answer = lambda request: request.headers["x-ticket"].endswith("1") and Response(status_code=401)
        assert await value(session, "await tools.s.add(a=1, b=2)") == {"result": 3}
        assert "ticket-of" not in (await session.run("['ticket-' + f'of-s-{n}' for n in (1, 2)]")).text
    assert [headers["x-ticket"] for headers in gate.calls()] == ["ticket-of-s-1", "ticket-of-s-2"]


@pytest.mark.parametrize(
    ("helper", "message"), [("echo hush; exit 3", "status 3"), ("echo hush", "JSON object")]
)
async def test_a_headers_helper_that_fails_is_not_quoted(gate, helper, message):
    with pytest.raises(SourceError, match=message) as caught:
        await remote(gate.url, headersHelper=helper).open(print)
    assert "hush" not in str(caught.value) and not gate.headers


async def test_a_server_that_cannot_be_reached_says_why(gate):
    for url, message in ((f"http://127.0.0.1:{free_port()}", "could not connect"), (gate.origin, "HTTP 404")):
        with pytest.raises(SourceError, match=message):
            await remote(url).open(print)


class Authority:
    """An authorization server that approves everyone, in front of a `Gate`."""

    def __init__(self, gate):
        self.issued = 0
        self.valid = None
        self.clients = []
        origin, app = gate.origin, FastAPI()

        @app.get("/.well-known/oauth-protected-resource/mcp")
        def resource():
            return {"resource": gate.url, "authorization_servers": [origin]}

        @app.get("/.well-known/oauth-authorization-server")
        def metadata():
            return {
                name + "_endpoint": f"{origin}/{name}" for name in ("authorization", "token", "registration")
            } | {
                "issuer": origin,
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
            }

        @app.post("/registration", status_code=201)
        def register(client: dict):
            return client | {"client_id": "dynamic"}

        @app.get("/authorization")
        def authorize(redirect_uri: str, state: str, client_id: str, scope: str = ""):
            self.clients.append((client_id, scope))
            return RedirectResponse(f"{redirect_uri}?code=c&state={state}")

        @app.post("/token")
        def token():
            self.issued += 1
            self.valid = f"access-token-{self.issued}"
            return {
                "access_token": self.valid,
                "refresh_token": f"refresh-{self.issued}",
                "token_type": "Bearer",
            }

        def answer(request):
            if request.url.path != "/mcp":
                return app
            if request.headers.get("authorization") != f"Bearer {self.valid}":
                return JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"})
            return None

        gate.answer = answer


async def browse(url):
    async with httpx.AsyncClient(follow_redirects=True) as browser:
        await browser.get(url)


@pytest.mark.parametrize("client", ["dynamic", "registered"])
async def test_login_stores_tokens_that_are_used_refreshed_and_hidden(gate, ptc_home, client):
    authority = Authority(gate)
    registered = {"clientId": client, "callbackPort": free_port()} if client == "registered" else {}
    entry = {"oauth": {"scopes": "read write", **registered}}
    with pytest.raises(SourceError, match="ptc login s"):
        await remote(gate.url, **entry).open(print)

    await login(remote(gate.url, **entry), open_browser=browse)

    assert authority.clients == [(client, "read write")]
    assert {file.stat().st_mode & 0o777 for file in (ptc_home / "oauth").iterdir()} == {0o600}
    async with session_on(server := remote(gate.url, **entry)) as session:
        authority.valid = "revoked"
        assert await value(session, "await tools.s.add(a=1, b=2)") == {"result": 3}
        assert authority.issued == 2
        assert "refresh-2" in server.secrets.values()
        assert "access-token" not in (await session.run("'access-' + 'token-2'")).text


async def test_login_says_when_a_server_has_no_oauth(gate):
    for server in (remote(gate.url), *mcp_servers({"mcpServers": {"s": {"command": "x"}}})):
        with pytest.raises(SourceError, match='Cannot log in to the MCP server "s"'):
            await login(server, open_browser=browse)
