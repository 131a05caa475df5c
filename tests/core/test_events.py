"""A session's events reach followers as they happen, and a slow store holds up nobody else."""

import asyncio
import contextlib
import threading

import pytest

import ptc
from ptc.log import events
from tests.core.shop import TOOLS

KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----"


async def until(runtime, id, kind, after=0):
    """The events up to the first of this kind."""
    seen = []
    async with asyncio.timeout(60), contextlib.aclosing(runtime.follow(id, after)) as coming:
        async for event in coming:
            seen.append(event)
            if isinstance(event, kind):
                break
    return seen


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_follower_gets_past_and_coming_events_and_output_while_the_program_runs(
    runtime, session, elsewhere
):
    await session.run("1")
    async with ptc.Runtime(presentation="native") as other:
        host = other if elsewhere else runtime
        running = asyncio.create_task(session.run("print('so far')\nawait asyncio.sleep(60)"))
        seen = await until(host, session.id, events.Printed)
        assert (seen[-1].text, running.done()) == ("so far\n", False)
        session.cancel()
        seen += await until(host, session.id, events.RunEnded, after=seen[-1].seq)
    await running
    assert seen == session.events()


async def test_a_secret_printed_line_by_line_is_not_logged_in_pieces(runtime, session, books):
    books.stored["key"] = KEY
    await session.run(
        "for line in (await tools.get(key='key')).split('\\n'):\n print(line)\n await asyncio.sleep(0.05)"
    )
    printed = "".join(event.text for event in session.events() if isinstance(event, events.Printed))
    assert ("MIIEvQ" in printed, printed.startswith("[secret:")) == (False, True)


async def test_following_ends_with_the_runtime_and_needs_a_session():
    async def follow(id):
        return [event async for event in runtime.follow(id)]

    async with ptc.Runtime(presentation="native") as runtime, runtime.session() as session:
        following = asyncio.create_task(follow(session.id))
        with pytest.raises(ptc.PtcError, match="no session"):
            await follow("never-made")
    assert [type(event) for event in await following] == [events.Opened]


def test_a_blocking_runtime_can_be_followed_and_its_session_changed():
    with ptc.BlockingRuntime(TOOLS, check="never") as runtime, runtime.session() as session:
        session.limits = ptc.Limits(calls=1)
        assert session.run("await tools.echo()\nawait tools.echo()").error.code == "LIMIT"
        assert (
            next(e for e in runtime.follow(session.id) if isinstance(e, events.RunEnded)).error.code
            == "LIMIT"
        )


async def test_progress_is_an_event():
    @ptc.tool(read_only=True)
    def work(ctx: ptc.Context) -> None:
        ctx.progress("half way")

    async with ptc.Runtime(tools=[work]) as runtime, runtime.session() as session:
        await session.run("await tools.work()")
        assert [(e.tool, e.text) for e in session.events() if isinstance(e, events.Progress)] == [
            ("work", "half way")
        ]


class Meeting:
    """A store of the released protocol. Each of its waits ends only when three sessions are in one at once."""

    def __init__(self, directory):
        self._inner, self._meeting = ptc.DirectoryStore(directory), threading.Barrier(3)
        self.key, self.sessions, self.delete = self._inner.key, self._inner.sessions, self._inner.delete
        self.read_value = self._inner.read_value

    def read(self, id):
        return self._inner.read(id)

    def open(self, id):
        self._meeting.wait(30)
        writer = self._inner.open(id)
        append = writer.append
        writer.append = lambda data: (b'"type":"start"' in data and self._meeting.wait(30), append(data))
        return writer


async def test_sessions_wait_for_a_slow_store_side_by_side(tmp_path, books):
    async def one(id):
        async with runtime.session(id=id, context=books) as session:
            result = await session.run(f"await tools.refund(order=await tools.echo(value='{id}'))")
            return result.ok, type((await until(runtime, session.id, events.RunEnded))[-1])

    async with ptc.Runtime(tools=TOOLS, store=Meeting(tmp_path), check="never") as runtime:
        assert await asyncio.gather(one("a"), one("b"), one(None)) == [(True, events.RunEnded)] * 3


async def test_last_is_a_name_like_any_other(tmp_path):
    async with ptc.Runtime(store=ptc.DirectoryStore(tmp_path), presentation="native") as runtime:
        for id in ("last", "newer"):
            async with runtime.session(id=id):
                pass
        runtime.delete("last")
        assert [stored.id for stored in runtime.store.sessions()] == ["newer"]


async def test_a_session_opens_only_for_its_own_tenant(runtime):
    async with runtime.session(tenant="acme") as session:
        await session.run("x = 1")
    for tenant in (None, "other"):
        with pytest.raises(ptc.PtcError, match="another tenant"):
            await runtime.session(id=session.id, tenant=tenant).__aenter__()
    async with runtime.session(id=session.id, tenant="acme") as session:
        assert (await session.run("x")).value == 1


async def test_the_application_hears_when_a_program_that_writes_ran_unchecked(books, caplog, monkeypatch):
    def refuse(*_):
        raise OSError("no more processes")

    monkeypatch.setattr("ptc.checker.client.spawn", refuse)
    async with ptc.Runtime(tools=TOOLS) as runtime, runtime.session(context=books) as session:
        result = await session.run("await tools.refund(order='a')")
    assert result.warnings == [
        "the program was not type-checked: the type checker could not start: no more processes"
    ]
    assert "not type-checked" in caplog.text
