import runpy

import pytest

from ptc.sources.threads import in_daemon_thread
from tests.support import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("with_*.py")), ids=lambda path: path.stem)
async def test_the_example_completes_its_task(example, capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    await in_daemon_thread(lambda: runpy.run_path(str(example), run_name="__main__"))
    assert capsys.readouterr().out == "approved: refund(order=7)\napproved: refund(order=42)\nRefunded 69.\n"
