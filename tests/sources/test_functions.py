import contextvars
import copy
import enum
import functools
import random
import sqlite3
import subprocess
import sys
import textwrap
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict, Unpack
from uuid import UUID

import jsonschema_rs
import numpy
import pandas
import pytest
from pydantic import BaseModel, Field, PlainSerializer, computed_field

import ptc
from ptc import Context, ToolError, schema_tool, tool
from ptc.errors import SettingsError
from ptc.sources.functions import as_tool, load_tools


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Line(TypedDict):
    sku: str
    count: NotRequired[int]


class Order(TypedDict):
    lines: list[Line]
    placed: date


@dataclass
class Box:
    line: Line
    tags: list[str] = field(default_factory=list)


@dataclass
class Tree:
    children: "list[Tree]"


class User(BaseModel):
    user_name: str = Field(alias="userName")
    score: Any = 0

    @computed_field
    @property
    def initial(self) -> str:
        return self.user_name[0]


class Pet(BaseModel):
    name: str


class Dog(Pet):
    breed: str


class Stamped(TypedDict):
    at: Annotated[datetime, PlainSerializer(lambda at: at.year, return_type=int)]


async def call(function, context=None, /, **arguments):
    """Calls a tool as a model would, and holds its result to its schema."""
    made = as_tool(function)
    runtime = ptc.Runtime(tools=[made], presentation="native", check="never", allow=["*"])
    async with runtime, runtime.session(context=context) as session:
        result = await session.call(session.surface.tools[0].name, arguments)
    if result.error:
        raise ToolError(result.error.message, code=result.error.code)
    jsonschema_rs.validate(made.output_schema or {}, result.value)
    return result.value


def returning(hint, value):
    async def get() -> hint:
        return value

    return get


@pytest.mark.parametrize(
    "docstring",
    [
        "Find orders.\n\nArgs:\n    customer: Whose orders.\n\nReturns:\n    Newest first.",
        "Find orders.\n\nParameters\n----------\ncustomer : str\n    Whose orders.\n\n"
        "Returns\n-------\nlist\n    Newest first.",
        "Find orders.\n\n:param customer: Whose orders.\n:returns: Newest first.",
    ],
)
def test_docstrings_of_each_style_describe_the_tool_and_its_parameters(docstring):
    def orders(customer: str, limit: int = 10): ...

    orders.__doc__ = docstring
    made = as_tool(orders)
    assert made.description.split() == ["Find", "orders.", "Returns:", "Newest", "first."]
    assert made.output_schema is None
    assert made.input_schema == {
        "type": "object",
        "properties": {
            "customer": {"type": "string", "description": "Whose orders."},
            "limit": {"type": "integer", "default": 10},
        },
        "required": ["customer"],
        "additionalProperties": False,
    }


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (int, 2.0, 2),
        (float, 2, 2.0),
        (int | None, None, None),
        (Colour, "red", Colour.RED),
        (Literal["a", 1], 1, 1),
        (datetime, "2024-05-06T07:08:09Z", datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)),
        (Decimal, "0.10", Decimal("0.10")),
        (set[int], [1], {1}),
        (tuple[int, str], [1, "a"], (1, "a")),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (bytes, "/+8=", b"\xff\xef"),
        (Path, "a/b", Path("a/b")),
        (Order, {"lines": [], "placed": "2024-01-02"}, {"lines": [], "placed": date(2024, 1, 2)}),
        (Box | Tree, {"line": {"sku": "a"}}, Box({"sku": "a"})),
        (Tree, {"children": [{"children": []}]}, Tree([Tree([])])),
        (User, {"userName": "Zoé"}, User(userName="Zoé")),
    ],
)
async def test_arguments_arrive_as_their_annotated_types(hint, given, expected):
    seen = []

    def take(value: hint):
        seen.append(value)

    await call(take, value=given)
    assert seen == [expected]
    assert type(seen[0]) is type(expected)


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (None, None, None),
        (User, User(userName="Al"), {"userName": "Al", "score": 0, "initial": "A"}),
        (Any, [User(userName="Al")], [{"userName": "Al", "score": 0, "initial": "A"}]),
        (Pet, Dog(name="Rex", breed="pug"), {"name": "Rex", "breed": "pug"}),
        (Line, {"sku": "a", "extra": 1}, {"sku": "a", "extra": 1}),
        (Stamped, {"at": datetime(2024, 1, 1), "extra": None}, {"at": 2024, "extra": None}),
        (Box, Box({"sku": "a"}), {"line": {"sku": "a"}, "tags": []}),
        (Tree, Tree([Tree([])]), {"children": [{"children": []}]}),
        (Order, {"lines": [], "placed": date(2024, 1, 2)}, {"lines": [], "placed": "2024-01-02"}),
        (set[Colour], {Colour.RED}, ["red"]),
        (Decimal, Decimal("1.10"), "1.10"),
        (timedelta, timedelta(seconds=90), "PT90S"),
        (UUID, UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Path, Path("a/b"), "a/b"),
        (bytes, b"\xff\xef", "/+8="),
        (numpy.ndarray, numpy.arange(2), [0, 1]),
        (Any, pandas.Series([1, 2]), [1, 2]),
        (Any, pandas.Series({"a": 1, "b": 2}), {"a": 1, "b": 2}),
        (Any, pandas.DataFrame({"a": [1, 2]}), [{"a": 1}, {"a": 2}]),
        (Any, pandas.DataFrame({"k": ["x"], "v": [1]}).groupby("k").sum(), {"x": {"v": 1}}),
        (Any, sqlite3.Row(sqlite3.connect(":memory:").execute("select 1 as n"), (1,)), {"n": 1}),
        (dict, {"mean": numpy.float64(1.5), "keys": {"a": 1}.keys()}, {"mean": 1.5, "keys": ["a"]}),
        (list, [None, 10**30, 0xCB7FF0], [None, 10**30, 0xCB7FF0]),
        (list, [None, 0xCB7FF0], [None, 0xCB7FF0]),
    ],
)
async def test_results_become_json_that_agrees_with_the_schema(hint, value, expected):
    assert await call(returning(hint, value)) == expected


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (float, float("nan")),
        (Any, {"a": [float("-inf")]}),
        (Any, [10**30, float("inf")]),
        (Any, [*range(50_000), float("nan")]),
        (Any, numpy.array([numpy.nan])),
        (Any, pandas.Series([1, 2], index=["a", "a"])),
        (User, User(userName="Al", score=float("nan"))),
        (Any, User(userName="Al", score=float("nan"))),
        (Any, {"a": object()}),
        (Any, {(1, 2): 3}),
    ],
)
async def test_a_result_that_json_cannot_hold_fails_rather_than_turning_to_null(hint, value):
    with pytest.raises(ToolError, match="ran, but its result cannot be written as JSON"):
        await call(returning(hint, value))


def test_a_result_is_closed_only_if_it_can_have_no_other_keys():
    def closed(hint):
        return as_tool(returning(hint, None)).output_schema.get("additionalProperties") is False

    assert [closed(hint) for hint in (Box, Dog, Pet, Line)] == [True, True, False, False]
    assert as_tool(returning(Box, None)).output_schema["required"] == ["line", "tags"]


async def test_arguments_that_cannot_be_converted_are_invalid():
    def plan(order: Order): ...

    with pytest.raises(ToolError, match=r"order\.placed") as caught:
        await call(plan, order={"lines": [], "placed": "2024-02-31"})
    assert caught.value.code == "INVALID_ARGUMENTS"
    misspelt = {"order": {"lines": [{"sku": "a", "cuont": 2}], "placed": "2024-01-01"}}
    assert not jsonschema_rs.is_valid(as_tool(plan).input_schema, misspelt)


@pytest.mark.parametrize(
    ("hint", "given"), [(datetime, "20240101"), (date, "0"), (Pet, {"name": "Rex", "nmae": "Rex"})]
)
async def test_an_argument_that_would_be_misread_is_refused(hint, given):
    def take(value: hint): ...

    with pytest.raises(ToolError) as caught:
        await call(take, value=given)
    assert caught.value.code == "INVALID_ARGUMENTS"


async def test_a_default_of_none_can_be_passed():
    def find(name: str = None, tags: list[str] = None):  # noqa: RUF013
        return [name, tags]

    assert await call(find, name=None, tags=None) == [None, None]


def test_text_after_the_arguments_stays_in_the_description():
    def pay(amount: int):
        """Pay.

        Args:
            amount: In cents.

        Warning:
            It cannot be undone.
        """

    assert as_tool(pay).description == "Pay.\n\nWarning:\n    It cannot be undone."


async def test_constraints_descriptions_and_defaults_come_from_annotated_and_field():
    def page(
        size: Annotated[int, Field(gt=0)],
        word: Annotated[str, "What to find."] = "",
        start: int = Field(7, description="First row."),
        most: float = float("inf"),
    ):
        return start

    assert as_tool(page).input_schema["properties"] == {
        "size": {"type": "integer", "exclusiveMinimum": 0},
        "word": {"type": "string", "description": "What to find.", "default": ""},
        "start": {"type": "integer", "description": "First row.", "default": 7},
        "most": {"type": "number"},
    }
    assert await call(page, size=1) == 7


async def test_every_kind_of_parameter_is_filled_and_the_context_is_hidden():
    def mixed(ctx: Context, a: int, b: int = 2, /, *args, _c: int, **days: date):
        return [ctx.value, a, b, _c, {name: day.year for name, day in days.items()}]

    def unpacked(**line: Unpack[Line]):
        return line

    assert list(as_tool(mixed).input_schema["properties"]) == ["a", "b", "args", "_c"]
    assert await call(mixed, "context", a=1, _c=3, due="2024-01-01") == ["context", 1, 2, 3, {"due": 2024}]
    assert as_tool(unpacked).input_schema["required"] == ["sku"]
    assert await call(unpacked, sku="a") == {"sku": "a"}


async def test_an_argument_cannot_replace_what_a_partial_bound():
    def query(text: str, tenant: str, **options):
        return tenant

    with pytest.raises(ToolError, match="tenant") as caught:
        await call(functools.partial(query, tenant="mine"), text="", tenant="theirs")
    assert caught.value.code == "INVALID_ARGUMENTS"


async def test_methods_partials_and_callable_objects_are_tools_and_keep_their_options():
    class Shop:
        @tool(approval="ask", source="shop")
        async def refund(self, amount: int, currency: str) -> str:
            """Give money back."""
            return f"{amount} {currency}"

        @tool(read_only=True)
        @staticmethod
        def hours() -> int:
            return 8

        def __call__(self, day: date) -> int:
            """The year."""
            return day.year

    euros = functools.partial(Shop().refund, currency="EUR")
    made = as_tool(euros)
    assert (made.name, made.source, made.approval) == ("refund", "shop", "ask")
    assert (made.description, list(made.input_schema["properties"])) == ("Give money back.", ["amount"])
    assert await call(euros, amount=3) == await Shop().refund(3, "EUR") == "3 EUR"
    assert await call(Shop().hours) == Shop().hours() == 8
    assert await call(tool(Shop(), name="year"), day="2024-01-01") == 2024
    assert as_tool(Shop()).description == "The year."
    assert as_tool(made) is made


def test_one_function_can_become_several_tools():
    def double(n: int) -> int:
        return 2 * n

    first, second = tool(double, name="first", read_only=True), tool(double, name="second")
    assert [(t.name, t.read_only) for t in map(as_tool, (first, second, double))] == [
        ("first", True),
        ("second", False),
        ("double", False),
    ]
    assert first(2) == 4


async def test_generators_give_lists():
    def count() -> Iterator[int]:
        yield from range(2)

    @tool
    async def stream() -> AsyncIterator[int]:
        yield 1

    assert (await call(count), await call(stream)) == ([0, 1], [1])
    assert as_tool(stream).output_schema == {"type": "array", "items": {"type": "integer"}}


def needs_lock(lock: threading.Thread): ...


def needs_missing(value: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tool(readonly=True), "no option 'readonly'"),
        (lambda: tool(approval="always"), "approval"),
        (lambda: tool(timeout=0), "timeout"),
        (lambda: tool("name"), "takes a function"),
        (lambda: as_tool(3), "must be a function"),
        (lambda: as_tool(lambda: 1), "no name"),
        (lambda: as_tool(needs_lock), "needs_lock.*Thread"),
        (lambda: as_tool(needs_missing), "needs_missing.*Missing"),
        (lambda: schema_tool("a", print, {}), "needs a JSON Schema"),
    ],
)
def test_a_mistaken_definition_names_its_cause(mistake, message):
    with pytest.raises(SettingsError, match=message):
        mistake()


def random_json(rng, depth=3):
    if depth and rng.random() < 0.7:
        items = [random_json(rng, depth - 1) for _ in range(rng.randrange(4))]
        return items if rng.random() < 0.5 else {f"é{n}": item for n, item in enumerate(items)}
    return rng.choice([None, True, "null", rng.uniform(-1e300, 1e300), rng.randrange(-(10**25), 10**25)])


async def test_any_json_passes_through_unchanged_and_a_tool_cannot_alter_its_callers_copy():
    async def spoil(value):
        kept = copy.deepcopy(value)
        if isinstance(value, list | dict):
            value.clear()
        return kept

    rng = random.Random(1)
    for made in (as_tool(spoil), schema_tool("spoil", {"type": "object"}, spoil)):
        async with ptc.Runtime(tools=[made], presentation="native") as runtime, runtime.session() as session:
            for _ in range(100):
                value = random_json(rng)
                result = await session.call("spoil", {"value": copy.deepcopy(value)})
                assert result.value == value == result.calls[0].args["value"]


async def test_a_schema_and_a_callable_make_a_tool():
    schema = {"type": "object", "properties": {"from": {"type": "string"}}}
    made = schema_tool("echo", schema, lambda **given: given, description="Echo.", read_only=True)
    assert (made.description, made.read_only, made.input_schema) == ("Echo.", True, schema)
    assert await call(made, **{"from": "a"}) == {"from": "a"}


async def test_a_hundred_sync_calls_overlap_and_see_context_variables():
    barrier, tenant = threading.Barrier(100, timeout=30), contextvars.ContextVar("tenant")
    tenant.set("acme")

    @tool(read_only=True)
    def meet():
        barrier.wait()
        return tenant.get()

    runtime = ptc.Runtime(tools=[meet], limits=ptc.Limits(concurrency=100), check="never")
    async with runtime, runtime.session() as session:
        result = await session.run("await asyncio.gather(*(tools.meet() for _ in range(100)))")
    assert result.value == ["acme"] * 100


async def test_exiting_or_exhausting_an_iterator_fails_only_the_call():
    def leave():
        sys.exit(3)

    def exhaust():
        next(iter([]))

    with pytest.raises(ToolError, match=r"sys\.exit\(3\)"):
        await call(leave)
    with pytest.raises(ToolError, match="StopIteration"):
        await call(exhaust)


def test_a_stuck_function_does_not_hang_exit_and_marking_one_does_not_import_pydantic():
    script = """
        import asyncio, sys, threading
        from ptc.sources.functions import schema_tool, tool
        stuck = schema_tool("stuck", {}, tool(threading.Event().wait))
        try:
            asyncio.run(asyncio.wait_for(stuck.handler({}, None), 0.05))
        except TimeoutError:
            print("pydantic" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], timeout=60) == b"False\n"


async def test_a_tools_file_may_use_siblings_dataclasses_and_postponed_annotations(tmp_path):
    (tmp_path / "shop_rates.py").write_text("RATE = 2")
    (tmp_path / "shop_late.py").write_text("EXTRA = 1")
    source = """
        from __future__ import annotations
        from dataclasses import dataclass
        from unittest.mock import Mock
        from ptc.sources.functions import schema_tool, tool
        import shop_rates

        @tool
        def price(item: Item) -> Item:
            '''Le coût.'''
            import shop_late
            return Item(item.cost * shop_rates.RATE + shop_late.EXTRA)

        @dataclass
        class Item:
            cost: int

        def helper(): ...
        alias, client, other = price, Mock(), schema_tool("other", {}, helper)
    """
    (tmp_path / "json.py").write_text(textwrap.dedent(source), "utf-8-sig", newline="\r\n")
    price, other = load_tools(tmp_path / "json.py")
    assert (price.description, other.name) == ("Le coût.", "other")
    assert await call(price, item={"cost": 2}) == {"cost": 5}

    (tmp_path / "shop_planted.py").write_text("")
    with pytest.raises(ModuleNotFoundError):
        __import__("shop_planted")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read .*tools.py: No such file"),
        ("x = 1\n1 / 0", "tools.py, line 2: ZeroDivisionError"),
        ("\ndef f(:", "tools.py, line 2: SyntaxError"),
        ("import sys\nsys.exit(0)", "tools.py, line 2: SystemExit"),
        ("def f(): ...", "tools.py has no tools"),
        ("from ptc.sources.functions import tool\n@tool\ndef f(a: 'B'): ...", "tools.py: .*tool f.*'B'"),
    ],
)
def test_a_bad_tools_file_names_the_file_and_line(tmp_path, source, message):
    if source:
        (tmp_path / "tools.py").write_text(source)
    with pytest.raises(SettingsError, match=message):
        load_tools(tmp_path / "tools.py")
