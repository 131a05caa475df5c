"""The log holds everything, opens after any crash, and never hides damage."""

import errno
import json
import stat
import threading

import pytest

import ptc
from ptc.log.archive import load, prune
from ptc.log.store import FileWriter
from ptc.testing import check_store
from tests.core.shop import TOOLS, statuses
from tests.support import without_checksums


@pytest.fixture
async def own(tmp_path):
    """A runtime with a directory to itself."""
    async with ptc.Runtime(tools=TOOLS, store=ptc.DirectoryStore(tmp_path), check="never") as runtime:
        yield runtime


@pytest.fixture
async def logged(own, books, tmp_path):
    async with own.session(context=books) as session:
        await session.run("x = await tools.echo(value='é')\nawait tools.refund(order=x)")
    return tmp_path / f"{session.id}.jsonl"


def test_the_shipped_store_conforms(tmp_path):
    check_store(lambda: ptc.DirectoryStore(tmp_path))


async def test_a_log_is_private_versioned_and_holds_each_call_with_its_run(logged):
    events = [json.loads(line) for line in logged.read_text().splitlines()]
    assert stat.S_IMODE(logged.stat().st_mode) == 0o600
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["version"], events[0]["confinement"]["level"]) == (2, "full")
    assert " ".join(event["type"] for event in events) == (
        "session bindings run step end batch step start end batch result"
    )
    assert [(e["run"], e["n"], e["value"]) for e in events if e["type"] == "end"] == [
        (1, 1, "é"),
        (1, 2, {"receipt": "r-é"}),
    ]


async def test_what_the_model_is_shown_is_logged(session):
    surface, result = session.surface, await session.run("print(1)")
    history = session.history()
    assert (history.announced.instructions, history.announced.tools) == (surface.instructions, surface.tools)
    assert history.runs[1].end.text == result.text


async def test_a_log_cut_at_any_byte_opens_with_all_its_complete_events(own, logged):
    whole = logged.read_bytes()
    for size in range(len(whole) + 1):
        logged.write_bytes(whole[:size])
        async with own.session(id=logged.stem) as session:
            assert len(session.events()) == max(whole[:size].count(b"\n"), 1)
        assert logged.read_bytes().startswith(whole[: whole.rfind(b"\n", 0, size) + 1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data.replace(b'"type":"step"', b'"type":"step', 1), "line 4"),
        (lambda data: data.replace(b'"type":"start"', b'"type":"begin"'), "line 8"),
        (lambda data: data.replace(b'"seq":5', b'"seq":6'), "line 5"),
        (lambda data: without_checksums(data).replace(b'"end","run":1', b'"end","run":9'), "line 5"),
        (lambda data: without_checksums(data).replace(b'"version":2', b'"version":3'), "format 3"),
        (lambda data: b"not a log\n", "line 1"),
    ],
)
async def test_damage_is_a_loud_error_and_the_file_is_left_alone(own, logged, damage, message):
    logged.write_bytes(data := damage(logged.read_bytes()) + b'{"torn')
    with pytest.raises(ptc.PtcError, match=message):
        await own.session(id=logged.stem).__aenter__()
    assert logged.read_bytes() == data


@pytest.mark.parametrize("id", ["../escape", "", "a/b", ".hidden"])
async def test_an_id_cannot_name_another_file(own, id):
    with pytest.raises(ptc.PtcError, match="not a session id"):
        await own.session(id=id).__aenter__()


async def test_a_large_value_is_stored_once_and_a_fork_keeps_its_own(own, books, tmp_path):
    books.stored["big"] = "x" * 500_000
    async with own.session(context=books) as session:
        await session.run("for _ in range(3): big = await tools.get(key='big')")
    [value] = (tmp_path / f"{session.id}.values").iterdir()
    assert (stat.S_IMODE(value.stat().st_mode), (tmp_path / f"{session.id}.jsonl").stat().st_size < 5000) == (
        0o600,
        True,
    )
    fork = own.fork(session.id)
    value.write_bytes(value.read_bytes().replace(b"xx", b"xy", 1))
    with pytest.raises(ptc.PtcError, match="has changed"):
        load(own.store, session.id)
    own.delete(session.id)
    assert not list(tmp_path.glob(f"{session.id}*"))
    async with own.session(id=fork) as session:
        assert (await session.run("len(big)")).value == 500_000


async def test_a_fork_branches_and_leaves_the_original_untouched(own, books, tmp_path):
    async with own.session(context=books) as session:
        await session.run("import random\nx = [1]")
        at = session.events()[-1].seq
        drawn = await session.run("x.append(2)\nrandom.random()")
    before = own.store.read(session.id)
    async with own.session(id=own.fork(session.id, at=at)) as fork:
        assert (await fork.run("x")).value == [1]
        assert (await fork.run("random.random()")).value != drawn.value
    assert own.store.read(session.id) == before
    with pytest.raises(ptc.PtcError, match="no event 99"):
        own.fork(session.id, at=99)


async def test_pruning_spares_open_and_recent_sessions(own, logged):
    async with own.session():
        assert prune(own.store, 3600) == []
        assert [stored.id for stored in prune(own.store, -1)] == [logged.stem]


async def test_two_runtimes_hand_a_session_back_and_forth(own, tmp_path):
    async with ptc.Runtime(tools=TOOLS, store=ptc.DirectoryStore(tmp_path), check="never") as replica:
        for turn, (holder, other) in enumerate([(own, replica), (replica, own)] * 2):
            async with holder.session(id="conversation") as session:
                result = await session.run(
                    f"seen = globals().get('seen', []) + [await tools.echo(value={turn})]\nseen"
                )
                with pytest.raises(ptc.PtcError, match="open elsewhere"):
                    await other.session(id="conversation").__aenter__()
    assert result.value == [0, 1, 2, 3]


class Faulty(ptc.DirectoryStore):
    """Notes what reaches the disk, and is full from the first append that holds `full_at`."""

    full_at = b"\0"

    def __init__(self, directory, trace):
        super().__init__(directory)
        self.trace = trace

    def open(self, id):
        writer = super().open(id)
        append, sync = writer.append, writer.sync

        def guarded(data):
            if self.full_at in data:
                raise OSError(errno.ENOSPC, "No space left on device")
            append(data)

        writer.append = guarded
        writer.sync = lambda: (sync(), self.trace.append(json.loads(self.read(id).splitlines()[-1])["type"]))
        return writer


@pytest.mark.parametrize("full_at", [b'"type":"run"', b'"type":"step"', b'"type":"start"'])
async def test_with_a_full_disk_the_call_does_not_run_and_the_log_stays_whole(tmp_path, books, full_at):
    store = Faulty(tmp_path, books.trace)
    async with ptc.Runtime(tools=TOOLS, store=store, check="never") as runtime:
        async with runtime.session(context=books) as session:
            store.full_at = full_at
            result = await session.run("try:\n    await tools.change(name='w')\nexcept ToolError:\n    pass")
            assert (result.ok, "No space left" in result.text, books.trace) == (False, True, [])
            store.full_at = b"\0"
            result = await session.run("await tools.change(name='w')")
            assert statuses(result) == ["ok"], result.text
            assert books.trace == ["start", "+w", "-w"]
        assert len(load(store, session.id).runs) == 2


def test_a_store_that_is_no_directory_is_an_error_and_not_empty(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ptc.PtcError, match="cannot keep logs"):
        ptc.DirectoryStore(tmp_path / "file").sessions()


@pytest.mark.parametrize("read_only", [True, False])
@pytest.mark.parametrize("wrapped", [True, False])
async def test_a_call_is_in_the_store_before_anybody_sees_it(tmp_path, read_only, wrapped):
    store, seen = ptc.DirectoryStore(tmp_path), []

    def note(session):
        seen.append(len(load(store, session.id).runs[1].calls))

    @ptc.tool(read_only=read_only)
    async def act(ctx: ptc.Context) -> None:
        note(ctx.session)

    async def middleware(call, proceed):
        note(call.session)
        return await proceed()

    runtime = ptc.Runtime(tools=[act], store=store, check="never", middleware=[middleware] * wrapped)
    async with runtime, runtime.session() as session:
        assert (await session.run("await tools.act()\nawait tools.act()")).ok
    assert seen == ([1, 1, 2, 2] if wrapped else [1, 2])


async def test_a_large_value_is_never_stored_from_the_event_loop(own, books, monkeypatch):
    threads, put_value = [], FileWriter.put_value

    def noting(*args):
        threads.append(threading.current_thread())
        put_value(*args)

    monkeypatch.setattr(FileWriter, "put_value", noting)
    async with own.session(context=books) as session:
        assert (await session.run("len(await tools.echo(value='x' * 100_000))")).value == 100_000
    assert threads and threading.main_thread() not in threads


async def test_a_write_that_ends_after_its_program_is_stored_before_the_run_waits_for_anything_else(
    tmp_path, books, monkeypatch
):
    store, seen = ptc.DirectoryStore(tmp_path), []

    async def after_failure(*_):
        seen.append(load(store, session.id).runs[1].calls[1].status)
        return []

    monkeypatch.setattr("ptc.run.advice.Adviser.after_failure", after_failure)
    code = "asyncio.create_task(tools.change(name='a', seconds=0.2))\nawait asyncio.sleep(0.1)\n1 / 0"
    async with ptc.Runtime(tools=TOOLS, store=store, check="never") as runtime:
        async with runtime.session(context=books) as session:
            await session.run(code)
    assert seen == ["ok"]
