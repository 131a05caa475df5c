"""A write comes with the pieces of its arguments that would differ if the program ran again."""

import re

import pytest

IMPORTS = """
import base64, os, random, secrets, string, time, uuid
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo
def password(size, alphabet=string.ascii_letters + string.digits + string.punctuation):
    return "".join(secrets.choice(alphabet) for _ in range(size))
def shuffled(text):
    random.shuffle(characters := list(text))
    return "".join(characters)
"""


def blanked(request):
    text = str(request.args["value"])
    for piece in request.drawn:
        text = text.replace(piece, "#")
    return text


@pytest.mark.parametrize(
    ("expression", "rest"),
    [
        ("str(uuid.uuid4())", "#"),
        ("uuid.uuid4()", "#"),
        ("uuid.uuid1().hex", "#"),
        ("uuid.uuid4().int", "#"),
        ("f'order-{uuid.uuid4().hex[:8]}.pdf'", "order-#.pdf"),
        ("uuid.uuid4().hex[-6:].upper()", "#"),
        ("{'keys': [secrets.token_hex(4), secrets.token_urlsafe()]}", "{'keys': ['#', '#']}"),
        ("base64.b64encode(os.urandom(12)).decode()", "#"),
        ("f'Your password is {password(12)} now'", "Your password is # now"),
        ("password(6, string.digits)", "#"),
        ("shuffled(password(10))", "#"),
        ("f'{secrets.randbelow(10**6):06d}'", "#"),
        ("time.time()", "#"),
        ("int(time.time())", "#"),
        ("round(time.time())", "#"),
        ("time.time_ns()", "#"),
        ("f'run_{int(time.time() * 1000)}_{time.time():.2f}'", "run_#_#"),
        ("datetime.now().timestamp()", "#"),
        ("datetime.now()", "#"),
        ("f'at {datetime.now()}'", "at #"),
        ("datetime.utcnow().isoformat() + 'Z'", "#Z"),
        ("datetime.now(UTC).isoformat(timespec='seconds')", "#+00:00"),
        ("datetime.now(ZoneInfo('Asia/Tokyo')).replace(microsecond=0).isoformat()", "#+09:00"),
        ("datetime.fromtimestamp(time.time()).isoformat()[:19]", "#"),
        ("datetime.now().strftime('Report of %d %B %Y, %H:%M (draft)')", "Report of # (draft)"),
        ("f'backup_{datetime.now():%Y%m%d_%H%M%S}.zip'", "backup_#.zip"),
        ("time.strftime('%H:%M:%S')", "#"),
        ("time.ctime()", "#"),
    ],
)
async def test_a_drawn_value_is_listed_as_it_stands_in_the_arguments(host, expression, rest):
    done = await host.run(f"{IMPORTS}await tools.save(value={expression})")
    assert (done.failure, blanked(host.requests[0])) == (None, rest)


async def test_the_date_of_a_time_that_was_computed_from_now_is_not_drawn(host):
    await host.run(f"{IMPORTS}await tools.save(value=datetime.now() + timedelta(days=7))")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d#", blanked(host.requests[0]))


@pytest.mark.parametrize(
    "expression",
    [
        "date.today().isoformat()",
        "datetime.now().strftime('%Y-%m-%d')",
        "datetime.now().year",
        "uuid.uuid4().hex[:3]",
        "secrets.choice(['approve', 'decline'])",
        "secrets.randbelow(10)",
        "str(uuid.uuid5(uuid.NAMESPACE_DNS, 'a'))",
        "[datetime(2024, 5, 6, 7, 8, 9).isoformat(), 1715000000]",
        "earlier",
    ],
)
async def test_what_is_short_common_or_not_drawn_by_this_run_is_not_listed(host, expression):
    await host.run(f"{IMPORTS}earlier = str(uuid.uuid4())")
    await host.run(f"time.time(), uuid.uuid4()\nawait tools.save(value={expression})")
    assert host.requests[0].drawn == ()


async def test_a_read_lists_nothing(host):
    await host.run(f"{IMPORTS}await tools.echo(value=str(uuid.uuid4()))")
    assert host.requests[0].drawn == ()


async def test_each_of_many_writes_lists_its_own_values_and_none_of_the_text_around_them(host):
    await host.run(
        f"{IMPORTS}letters = string.ascii_letters\n"
        "values = [f'{str(uuid.uuid4())[:8]}-face {password(12, letters)}' for _ in range(500)]\n"
        "await asyncio.gather(*[tools.save(value=value) for value in values])"
    )
    assert [blanked(request) for request in host.requests] == ["#-face #"] * 500
