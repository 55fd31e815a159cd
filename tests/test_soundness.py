"""An edited file is verified by its changed statements alone, and no broken edit gets through that way."""

import ast
from pathlib import Path

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from autograd_fix.source.document import Document, SourceError
from autograd_fix.source.lines import Change
from autograd_fix.source.soundness import changed_parts

STATEMENTS = [
    "a = 1",
    "a = 1; b = (\n    2\n)",
    "a = 1; \\\nb = 2",
    "a = 1 \\\n; b = 2",
    "# remark\n\n@wrap\ndef f(x):\n    x += 1\n    return x",
    "if a:\n    b = 1\nelse:\n    b = 2",
    'a = """\ndef g():\n    pass\n"""',
    "class C:\n    def f(self):\n        pass",
]
NEW_LINES = ["c = 3", "    c = 3", "with a: pass", "if a:", "else:", "@wrap", "(", ")", '"""', "c = \\", ""]


def parsed(text):
    document = Document.from_text(Path("model.py"), text)
    document.parse()
    return document


def is_accepted(document, changes):
    try:
        document.changed(changes).verify(document, changes, document.seams)
    except SourceError:
        return False
    return True


def is_python(text):
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True


@seed(1)
@settings(max_examples=400, database=None, deadline=None)
@given(st.lists(st.sampled_from(STATEMENTS), min_size=1, max_size=5), st.data())
def test_an_edit_is_accepted_exactly_if_the_whole_file_parses(statements, data):
    document = parsed("\n".join(["import a", *statements, ""]))
    starts = data.draw(st.sets(st.integers(1, len(document.lines) - 2), min_size=1, max_size=3))
    new = st.lists(st.sampled_from(NEW_LINES), max_size=2)
    changes = [Change(each, each + data.draw(st.integers(0, 1)), data.draw(new)) for each in sorted(starts)]
    assert is_accepted(document, changes) == is_python(document.changed(changes).text)


@pytest.mark.parametrize("joint", ["a = 1; \\\nb = 2\n", "a = (\n1); b = 2\n"])
def test_statements_on_one_logical_line_are_verified_together(joint):
    assert not is_accepted(parsed(joint + "c = 3\n"), [Change(1, 2, ["with a: pass"])])


def test_only_the_changed_statements_are_read():
    document = parsed("import a\ndef f(x):\n    x[0] = 1\ndef g(): pass\ndef h(x):\n    x += 1\nb = 2\n")
    changes = [Change(2, 2, ["    x = x.clone()"]), Change(5, 6, ["    x = x + 1"])]
    assert changed_parts(document.changed(changes).lines[:-1], changes, document.seams) == [
        "def f(x):\n    x = x.clone()\n    x[0] = 1\n",
        "def h(x):\n    x = x + 1\n",
    ]
