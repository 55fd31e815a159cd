"""Files as people save them: only the edited statement changes, and the patch agrees with --write."""

import codecs
import random
import shutil

import pytest
from samples import WORKING, fixed

from autograd_fix.findings import Edit, Span
from autograd_fix.fixing.diff import differing_lines
from autograd_fix.source.document import Document
from autograd_fix.source.lines import Change, moved_range

BRANCHES = "".join(f"    elif n == {n}:\n        return {n}\n" for n in range(1, 401))
VARIANTS = {
    "crlf.py": WORKING.replace("\n", "\r\n").encode(),
    "cr.py": WORKING.replace("\n", "\r").encode(),
    "mixed.py": WORKING.replace("b\n", "b\r\n").replace("torch\n", "torch\r\n").encode(),
    "UPPER.PY": WORKING.encode(),
    "bom.py": codecs.BOM_UTF8 + WORKING.encode(),
    "latin.py": ("# -*- coding: latin-1 -*-\n" + WORKING.replace("a /=", "é = 'é'; a /=")).encode("latin-1"),
    "gbk.py": ("#!/bin/python\n# coding=gbk\n" + WORKING.replace("a /=", "c = '模型'; a /=")).encode("gbk"),
    "tabs.py": WORKING.replace("    ", "\t").encode(),
    "form_feed.py": WORKING.replace("\n\n\n", "\n\f\n\f").encode(),
    "separator.py": WORKING.replace("\n\n\n", "\nTEXT = 'a\u2028b\x85c'\n").encode(),
    "no_final_newline.py": b"import torch\ndef normalise(a, b):\n    a /= b; return a",
    "wide.py": WORKING.replace("a /=", "c = '😀模'; a /=").encode(),
    "chain.py": (WORKING + "def pick(n):\n    if n == 0:\n        return 0\n" + BRANCHES).encode(),
    "odd_spacing.py": (WORKING + "try :\n    pass\nexcept  OSError :  \n    '\\d'\n").encode(),
    "my modèles/ré seau.py": WORKING.encode(),
    'quote"and\ttab.py': WORKING.encode(),
}


def test_write_and_git_apply_give_the_same_bytes(sandbox):
    for name, data in VARIANTS.items():
        sandbox.write(f"src/{name}", data)
    expected = {name: fixed(data) for name, data in VARIANTS.items()}

    def saved():
        return {name: (sandbox.root / "src" / name).read_bytes() for name in VARIANTS}

    patch = sandbox.run("--diff", "src")
    assert "Warning" not in patch.stderr
    sandbox.git("apply", stdin=patch.raw)
    assert saved() == expected

    shutil.rmtree(sandbox.root / "src")
    for name, data in VARIANTS.items():
        sandbox.write(f"src/{name}", data)
    assert sandbox.run("--write", "src").returncode == 0
    assert saved() == expected


def test_columns_count_characters(sandbox):
    sandbox.write("wide.py", VARIANTS["wide.py"])
    (finding,) = sandbox.findings()
    assert (finding["column"], finding["end_column"]) == (15, 21)


NEWER_SYNTAX = {
    "alias": "type Pair[T] = (\n    tuple[T, T]\n)\ntype X=int\n",
    "generics": "class Box[T: (int, str)]:\n    def get[\n        U,\n    ](self, u: U) -> T: ...\n",
    "bases": "class Pair[T](tuple): ...\n",
    "quotes": 'def show(d):\n    return "é" f"{d["key"]:>{d["width"]}} {"\\n".join(d)}"\n',
    "brackets": 'def show(d):\n    return f"{d["a)"]}"\n',
    "lines": 'def show(d):\n    return f"{\n        d  # why\n    }"\n',
    "groups": "try:\n    pass\nexcept* OSError:\n    pass\n",
}


def test_syntax_newer_than_the_interpreter_is_kept(sandbox):
    for name, source in NEWER_SYNTAX.items():
        sandbox.write(f"{name}.py", source + WORKING)
    assert sandbox.run("--write").returncode == 0
    for name, source in NEWER_SYNTAX.items():
        assert sandbox.read(f"{name}.py") == source + fixed(WORKING)


def test_a_read_inside_a_newer_string_still_counts(sandbox):
    source = """\
import torch
def f(w):
    x = torch.mm(w, w)
    y = x.view(-1)
    x /= 2
    return x, f"{"y is"} {y}"
"""
    sandbox.write("a.py", source)
    assert sandbox.run("--write").returncode == 0
    assert sandbox.read("a.py") == source


@pytest.mark.parametrize(
    ("before", "span", "text", "after"),
    [
        (b"a\r\nb\n", Span(1, 1, 1, 1), "x\n", b"x\r\na\r\nb\n"),
        (b"a\r\nb\n", Span(2, 1, 2, 2), "x\ny", b"a\r\nx\ny\n"),
        (b"a\r\nb", Span(3, 1, 3, 1), "x\n", b"a\r\nb\r\nx"),
        (b"a\r\nb", Span(2, 1, 3, 1), "", b"a"),
        (b"f(\r\n b\n)\r\n", Span(1, 1, 3, 2), "g((\n b\n))", b"g((\r\n b\n))\r\n"),
        (b"\xef\xbb\xbfa\n", Span(1, 1, 1, 1), "x\n", b"\xef\xbb\xbfx\na\n"),
    ],
)
def test_new_lines_end_as_their_neighbours_do(tmp_path, before, span, text, after):
    document = Document.from_bytes(tmp_path / "a.py", before)
    assert document.apply([Edit(document.path, span, text)]).data == after


def test_a_range_follows_its_lines():
    two_for_line_3 = Change(2, 3, ["x", "y"])
    assert [moved_range(n, n, [two_for_line_3]) for n in (2, 3, 4)] == [(2, 2), (3, 4), (5, 5)]
    before_line_3 = Change(2, 2, ["x"])
    assert [moved_range(n, n, [before_line_3]) for n in (2, 3)] == [(2, 2), (4, 4)]


def test_the_differing_lines_rebuild_the_new_file():
    chance = random.Random(0)
    for _ in range(300):
        old = [chance.choice([b"a\n", b"b\n", b"\n", b"%d\n" % n]) for n in range(chance.randrange(60))]
        new = [each for line in old for each in chance.choice([[line]] * 6 + [[], [b"x\n"], [line, b"a\n"]])]
        rebuilt = list(old)
        for start, stop, lines in reversed(differing_lines(old, new)):
            rebuilt[start:stop] = lines
        assert rebuilt == new


def test_a_file_with_the_old_async_keyword_is_checked_and_keeps_it(sandbox):
    old = WORKING + "\n\ndef move(x):\n    return x.cuda(async=True)  # async=False\n"
    sandbox.write("old.py", old)
    assert sandbox.run("--write").returncode == 0
    assert sandbox.read("old.py") == fixed(old)
