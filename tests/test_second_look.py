"""An edited file is checked again where a rewrite can free a declined write, and only there."""

import pytest
from harness.patches import program
from harness.rewriting import rewrite
from harness.running import run

from autograd_fix.analysis.check import Checker
from autograd_fix.options import Options
from autograd_fix.source.project import Project, Scope

TWO_WRITES = {
    "the same tensor": "cache += y\n    cache[0] = y[0]\n    return cache",
    "a view of it": "cache += y\n    rows = cache.view(4, 5)\n    rows[0] = y[0]\n    return rows",
}
STILL_BLOCKED = {
    "read through a view": "k = torch.add(y, 1)\nview = k.view(-1)\nk += 1\nx += view.sum()\n",
    "kept in a list": "rows = [torch.add(y, 1)]\nk = rows[0]\nx += y\nk += x\nx = x + rows[0]\n",
}


def first_report(folder, source):
    (folder / "main.py").write_text(source)
    return Checker(Project(*Scope(folder)), Options()).check(folder / "main.py")


def check_settles(source):
    result = rewrite({"main.py": source})
    assert rewrite(result.files).files == result.files
    assert run(result.files).differs_from(run({"main.py": source})) is None
    return result.files["main.py"]


@pytest.mark.parametrize("body", TWO_WRITES.values(), ids=TWO_WRITES)
def test_an_argument_is_never_left_half_overwritten(tmp_path, body):
    source = program(f"def f(cache: torch.Tensor, y):\n    {body}\n")
    assert [note.kind for note in first_report(tmp_path, source).notes] == ["declined", "declined"]
    assert check_settles(source) == source


@pytest.mark.parametrize("body", STILL_BLOCKED.values(), ids=STILL_BLOCKED)
def test_an_obstacle_on_other_memory_needs_no_second_look(tmp_path, body):
    report = first_report(tmp_path, program(body))
    assert (len(report.findings), len(report.notes), report.needs_second_look) == (1, 1, False)
    assert "k += " in check_settles(program(body))
