"""Making programs quick and repeatable does not change what they mean."""

import asyncio
import contextlib
import os
import resource
import signal
import sys

import psutil
import pytest

import ptc


@pytest.fixture(scope="module")
async def runtime():
    async with ptc.Runtime(check="never") as runtime:
        yield runtime


def in_cpython(programs):
    namespace = {}
    for program in programs:
        exec(program, namespace)
    return namespace["seen"]


@pytest.mark.parametrize(
    "programs",
    [
        ["g = globals()", "seen = []\nfor i in range(3):\n    seen.append(g['i'])"],
        ["def f(): pass\ng = f.__globals__", "seen = []\nfor i in range(3):\n    seen.append(g['i'])"],
        ["look = eval", "seen = []\nfor i in range(3):\n    seen.append(look('globals()')['i'])"],
        ["import sys\nseen = []\nfor i in range(3):\n    seen.append(sys._getframe().f_globals['i'])"],
        ["def f():\n    return i", "seen = []\nfor i in range(3):\n    seen.append(f())"],
        ["'Adds up.'\nfor i in range(3):\n    pass", "seen = __doc__"],
        ["for i in range(1):\n    try:\n        n += 1\n    except NameError as e:\n        seen = repr(e)"],
        [
            "seen = []\ndef f():\n    try: yield\n    finally: seen.append('freed')\nx = f()\nnext(x)",
            "for x in range(2):\n    seen.append(x)",
        ],
        pytest.param(
            ["total: int = 0\nfor i in range(3):\n    total += i", "seen = list(__annotations__)"],
            marks=pytest.mark.skipif(
                sys.version_info >= (3, 14), reason="modules no longer have this global"
            ),
        ),
    ],
)
async def test_the_variables_of_a_top_level_loop_behave_as_globals(runtime, programs):
    async with runtime.session() as session:
        for program in programs:
            result = await session.run(program)
            assert result.ok, result.text
        assert (await session.run("seen")).value == in_cpython(programs)


@pytest.mark.parametrize(
    "definition",
    [
        "class Item:\n    def __init__(self, n): self.n = n",
        "class Item:\n    __slots__ = ('n',)\n    def __init__(self, n): self.n = n",
        "import dataclasses\n@dataclasses.dataclass(eq=False)\nclass Item:\n    n: int",
        "class Item(Exception):\n    def __init__(self, n): self.n = n",
    ],
)
async def test_a_set_of_objects_has_the_same_order_in_a_rebuilt_worker(tmp_path, definition):
    # The first line hashes and frees enough objects for their addresses to be used again.
    build = "len([hash(Item(n)) for n in range(3000)])\nitems = list({Item(n) for n in range(200)})"
    orders = []
    for _ in range(2):
        async with (
            ptc.Runtime(check="never", store=ptc.DirectoryStore(tmp_path)) as runtime,
            runtime.session(id="a") as session,
        ):
            if not orders:
                await session.run(f"{definition}\n{build}")
            orders.append((await session.run("[item.n for item in items]")).value)
    assert orders[0] == orders[1]
    assert sorted(orders[0]) == list(range(200))


@pytest.mark.parametrize(
    "item",
    ["type(f'T{n}', (), {})", "xml.etree.ElementTree.Element('a', n=str(n))", "re.match('.*', str(n))"],
)
async def test_the_model_is_told_when_a_list_of_built_in_objects_has_changed_its_order(tmp_path, item):
    # A real set may happen to keep its order. The process id is sure to differ in a rebuilt worker.
    build = (
        f"import os, random, re, xml.etree.ElementTree\nitems = [{item} for n in range(200)]\n"
        "random.Random(os.getpid()).shuffle(items)"
    )
    texts = []
    for code in (build, "len(items)"):
        async with (
            ptc.Runtime(check="never", store=ptc.DirectoryStore(tmp_path)) as runtime,
            runtime.session(id="a") as session,
        ):
            texts.append((await session.run(code)).text)
    assert ["were lost" in text for text in texts] == [False, True]


async def test_a_stopped_fork_server_holds_up_neither_a_session_nor_the_end():
    before = set(psutil.Process().children())
    async with asyncio.timeout(30), ptc.Runtime(check="never") as runtime:
        async with runtime.session() as first, contextlib.AsyncExitStack() as others:
            await first.run("x = 1")
            (server,) = set(psutil.Process().children()) - before
            for _ in range(6):
                server.suspend()
                session = await others.enter_async_context(runtime.session())
                assert (await session.run("2")).value == 2
            assert (await first.run("x")).value == 1
        server.suspend()
    assert not server.is_running()


async def test_a_first_program_finds_nothing_of_the_programs_that_warmed_its_worker(runtime):
    async with runtime.session() as session:
        names = await session.run("[name for name in globals() if not name.startswith('__')], dir(tools)")
        assert names.value == [[], []]
        assert "NameError" in (await session.run("_output")).text


async def test_waking_a_worker_changes_nothing_in_it(host):
    await host.run("n = 7")
    for _ in range(3):
        host.worker.wake()
    assert host.worker.alive()
    assert (await host.run("await tools.echo(value=n), 'i' in globals()")).value == [7, False]


async def test_a_gather_that_is_refused_halfway_leaves_the_program_able_to_go_on(host):
    code = """
call = tools.echo(value=1)
await call
try:
    await asyncio.gather(tools.echo(value=2), call)
except RuntimeError:
    pass
await tools.echo(value=3)
"""
    assert (await host.run(code)).value == 3


async def test_waking_a_dead_worker_raises_no_sigpipe(host):
    signals = []
    before = signal.signal(signal.SIGPIPE, lambda *_: signals.append(1))
    try:
        os.kill(host.worker.pid, signal.SIGKILL)
        while host.worker.alive():
            await asyncio.sleep(0.01)
        host.worker.wake()
    finally:
        signal.signal(signal.SIGPIPE, before)
    assert signals == []


async def test_a_host_with_over_a_thousand_descriptors_keeps_its_workers():
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 2000:
        pytest.skip("this process may not open so many files")

    def save(n: int) -> None: ...

    with contextlib.ExitStack() as files:
        for _ in range(1100):
            files.enter_context(open(os.devnull))
        async with ptc.Runtime(tools=[save]) as runtime, runtime.session() as lasting:
            before = (await lasting.run("import os\nos.getpid()")).value
            async with runtime.session() as brief:
                await brief.run("await tools.save(n=1)")
            await asyncio.sleep(0.3)  # Its worker is ended meanwhile.
            after = await lasting.run("await tools.save(n=2)\nos.getpid()")
    assert (after.value, after.warnings) == (before, [])
