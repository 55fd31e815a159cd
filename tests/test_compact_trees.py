"""No finding depends on how many syntax trees stay in memory."""

import ast
from pathlib import Path

import pytest
from harness import rewriting
from harness.cases import cases

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.source.document import Document

ODD_LAYOUTS = """\
def first(): return 1
class Outer:
\tclass Inner:
\t\t@staticmethod
\t\tdef method(a,
   b):  # é
\t\t\ttext = '''
def not_code():
'''; return é
\t\tasync def later(self): await self
if first():
  def conditional(x): return [
x]
\fdef after_a_page_break():
    def inner(): pass
    return inner \\
        ()
"""


@pytest.mark.parametrize("text", [ODD_LAYOUTS, "    def method(x):\n        return x\n"])
def test_a_compact_tree_comes_back_whole(text):
    module = Module(Document.from_text(Path("model.py"), text))
    whole, size = ast.dump(module.tree, include_attributes=True), module.size
    (method,) = [node for node in ast.walk(module.tree) if getattr(node, "name", "") == "method"]
    module.compact()
    assert "body" not in vars(method)
    assert ast.dump(module.tree, include_attributes=True) == whole
    assert module.size == size


@pytest.mark.parametrize("case", [case for case in cases() if len(case.files) > 1], ids=str)
@pytest.mark.parametrize("room", [0, 40])
def test_the_room_for_trees_changes_no_result(case, room, monkeypatch):
    usual = rewriting.rewrite(case.files)
    monkeypatch.setattr(limits, "CACHED_LINES", room)
    monkeypatch.setattr(limits, "CACHED_NEIGHBOURS", 1)
    assert rewriting._rewrite.__wrapped__(tuple(case.files.items()), rewriting.DEFAULT, None) == usual
