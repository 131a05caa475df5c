"""The check as a session meets it."""

import pytest

import ptc


@pytest.fixture(scope="module")
async def shop():
    refunds = []

    def refund(order: str, amount: float) -> None:
        refunds.append(order)

    async with ptc.Runtime(tools=[refund]) as runtime:
        yield runtime, refunds


async def test_a_misspelt_third_write_means_no_write(shop):
    runtime, refunds = shop
    refunds.clear()
    code = "await tools.refund(order='a', amount=1)\n" * 2 + "await tools.refund(order='c', amont=1)"
    async with runtime.session() as session:
        result = await session.run(code)
    assert (result.error.code, result.error.line, refunds) == ("TYPE_CHECK", 3, [])
    assert 'has no argument "amont"; did you mean "amount"?' in result.text
    assert "amount: float" in result.text


async def test_the_check_outlasts_an_import_of_tools(shop):
    runtime, _ = shop
    async with runtime.session() as session:
        await session.run("import tools, json, asyncio")
        assert (await session.run("await tools.refund(order=1, amount=1)")).error.code == "TYPE_CHECK"


@pytest.mark.parametrize("sent", ["```python\n{}\n```", "    {}", "\ufeff{}\r\n"])
async def test_the_check_is_of_the_program_that_runs_and_not_of_the_text_that_was_sent(shop, sent):
    runtime, refunds = shop
    refunds.clear()
    async with runtime.session() as session:
        result = await session.run(
            sent.format("await tools.refund(order='a', amount=1); await tools.refund()")
        )
    assert (result.error.code, refunds) == ("TYPE_CHECK", [])


async def test_a_variable_that_was_deleted_is_unknown_to_the_check(shop):
    runtime, _ = shop
    async with runtime.session() as session:
        await session.run("total = 1")
        await session.run("del total")
        result = await session.run("await tools.refund(order='a', amount=1)\n1 / 0\ntotal")
    assert 'line 3: Name "total" is not defined' in result.text


@pytest.mark.parametrize(
    "rest",
    [
        "(",
        "\0",
        "break",
        "nonlocal x",
        "import subprocess",
        "yield",
        "[" * 500,
        "def f(): continue",
        "if 0: return\nbreak",
        "while 0: pass\nelse: break",
        "match 1:\n case [*a, *b]: pass",
    ],
)
async def test_a_program_that_the_worker_refuses_leaves_the_checker_running(shop, rest, monkeypatch):
    runtime, _ = shop
    write = "await tools.refund(order='a', amount=1)\n"
    async with runtime.session() as session:
        await session.run(write)
        monkeypatch.setattr("ptc.checker.client.spawn", None)
        assert (await session.run(write + rest)).error.code in ("SYNTAX", "POLICY")
        assert (await session.run("await tools.refund()")).error.code == "TYPE_CHECK"


@pytest.mark.parametrize("start", ["if not tools: return", "import json\nfrom __future__ import annotations"])
async def test_a_program_that_only_the_worker_would_compile_is_checked(shop, start):
    runtime, _ = shop
    async with runtime.session() as session:
        result = await session.run(f"{start}\nfor n in range(3):\n    break\nawait tools.refund()")
    assert result.error.code == "TYPE_CHECK"
