"""Notebooks, from their magics to the last byte of their JSON."""

import json

import pytest
from samples import as_jupyter_saves, fixed, notebook

from autograd_fix.findings import Edit, Span
from autograd_fix.source.document import Document, SourceError

CELLS = (
    "# Contrastive features é 😀",
    "%env MODE=demo\nimport asyncio\nimport torch\nlisting = !echo a /= 2\ntorch.mm?",
    "%%bash\necho 'not (python'",
    "torch.manual_seed(0)\nweight = torch.randn(6, 4, requires_grad=True)\nawait asyncio.sleep(0)",
    "%%time\nh = torch.mm(torch.randn(3, 6), weight)\nlength = h.norm(dim=-1, keepdim=True);",
    'for _ in range(1):\n    !echo "<done>" a/b\nh /= length  # é 😀 </b>\nh.shape;',
    "%time h[:, 0].sum().backward()\nprint(weight.grad.flatten().tolist())",
)


def as_colab_saves(content):
    return json.dumps(content, indent=2, ensure_ascii=False).replace("<", "\\u003c")


def with_string_sources(content):
    cells = [cell | {"source": "".join(cell["source"])} for cell in content["cells"]]
    return json.dumps(content | {"cells": cells}, separators=(",", ":"))


STYLES = {
    "jupyter": as_jupyter_saves,
    "colab": as_colab_saves,
    "one_line": json.dumps,
    "strings": with_string_sources,
    "windows": lambda content: "\ufeff" + json.dumps(content, indent="\t").replace("\n", "\r\n"),
    "crlf_sources": lambda content: json.dumps(content).replace("\\n", "\\r\\n").replace("a/b", "a\\/b"),
}


def test_a_fault_across_cells_is_repaired_and_the_notebook_then_runs(sandbox):
    import nbclient
    import nbformat
    import torch

    sandbox.write("features.ipynb", as_jupyter_saves(notebook(*CELLS)))
    (error,) = sandbox.findings("--minimal")
    assert (error["cell"], error["line"], error["column"], error["severity"]) == (6, 3, 1, "error")
    assert (5, 3) in [(each["cell"], each["line"]) for each in error["related"]]
    report = sandbox.run().stdout
    assert report.startswith("features.ipynb:cell 6:3:1: AGF101")
    assert "3 | length = h.norm" in report

    assert sandbox.run("--write").returncode == 0
    repaired = nbformat.read(sandbox.root / "features.ipynb", as_version=4)
    nbformat.validate(repaired)
    nbclient.execute(repaired, cwd=sandbox.root)
    printed = "".join(output["text"] for output in repaired.cells[-1].outputs).splitlines()[-1]

    torch.manual_seed(0)
    weight = torch.randn(6, 4, requires_grad=True)
    torch.nn.functional.normalize(torch.randn(3, 6) @ weight)[:, 0].sum().backward()
    assert json.loads(printed) == pytest.approx(weight.grad.flatten().tolist(), abs=1e-5)


def test_only_the_edited_line_changes_however_it_was_saved(sandbox):
    content = notebook(*CELLS)
    content["cells"][3]["outputs"] = [
        {"output_type": "stream", "name": "stdout", "text": ['"source": 1.0e3']}
    ]
    saved = {f"{name}.ipynb": save(content) for name, save in STYLES.items()}
    expected = {name: fixed(text) for name, text in saved.items()}
    for apply in (
        lambda: sandbox.git("apply", stdin=sandbox.run("--diff").raw),
        lambda: sandbox.run("--write"),
    ):
        for name, text in saved.items():
            sandbox.write(name, text)
        apply()
        assert {name: sandbox.read(name) for name in saved} == expected


@pytest.mark.parametrize("save", STYLES.values(), ids=STYLES)
def test_added_lines_are_saved_in_the_same_style(tmp_path, save):
    document = Document.from_bytes(
        tmp_path / "a.ipynb", save(notebook("a = 1\nb = '<'", "c = 3\nd = 4")).encode()
    )
    edits = [
        Edit(document.path, Span(3, 1, 3, 1), "x = '<'\n"),
        Edit(document.path, Span(4, 1, 4, 1), "y = 0\n"),
    ]
    assert document.apply(edits).data.decode() == save(
        notebook("a = 1\nb = '<'\nx = '<'", "y = 0\nc = 3\nd = 4")
    )


def test_an_edit_cannot_join_two_cells(tmp_path):
    document = Document.from_bytes(tmp_path / "a.ipynb", json.dumps(notebook("a", "b")).encode())
    with pytest.raises(SourceError, match="outside its cell"):
        document.apply([Edit(document.path, Span(1, 1, 3, 2), "c")])


@pytest.mark.parametrize(
    ("cell", "opaque"),
    [
        ("x = (1\n% 2)\ny = (x\n!= 2)\n!ls", set()),
        ("text = '''\n%magic hidden\n'''\n%pwd", set()),
        ("!echo {a} $b c \\\n  more", {"a", "b"}),
        ("%timeit model(x)", {"model", "x"}),
        ("%%timeit\nx.add_(1)", {"x", "add_"}),
        ("# Colab takes this\n%%shell\nfor x in a b; do\n  echo $x\ndone", set()),
        ("#\n\n%%time\n  x = 1", set()),
        ("%%capture\n!pip install torch\nx = 1", set()),
        ("out, err = %sx ls\nx??", {"ls", "x"}),
        ("pip install torch\ncat = 1\n  \n", set()),
        ("  x = 1\n  !ls", set()),
        ("type X = int\n%pwd", set()),
    ],
)
def test_magics_are_masked_in_place(tmp_path, cell, opaque):
    document = Document.from_bytes(tmp_path / "a.ipynb", json.dumps(notebook(cell)).encode())
    assert (document.broken_cells, document.opaque_names) == ((), opaque)
    assert list(map(len, document.code.split("\n"))) == list(map(len, document.text.split("\n")))


def test_a_broken_cell_costs_only_the_fixes_that_it_could_affect(sandbox):
    cells = (
        "import torch\ndef normalise(a, b):\n    a /= b\n    return a",
        "w = torch.ones(2, 2, requires_grad=True)\nx = torch.mm(w, w)\nx /= 2",
        "alias = x\nprint(alias",
    )
    saved = as_jupyter_saves(notebook(*cells))
    sandbox.write("a.ipynb", saved)
    done = sandbox.run("--write")
    assert done.returncode == 2
    assert "a.ipynb:cell 3:2: cannot be parsed" in done.stderr
    assert sandbox.read("a.ipynb") == fixed(saved)


def test_an_alias_at_the_top_level_is_never_dead(sandbox):
    cells = (
        "import torch\nw = torch.ones(2, 2, requires_grad=True)\nx = torch.mm(w, w)",
        "row = x[0]",
        "x /= 2",
    )
    saved = as_jupyter_saves(notebook(*cells))
    sandbox.write("a.ipynb", saved)
    assert sandbox.run("--write").returncode == 0
    assert sandbox.read("a.ipynb") == saved


def test_other_kernels_are_skipped_and_broken_notebooks_named(sandbox):
    good = as_jupyter_saves(notebook(*CELLS))
    sandbox.write("r.ipynb", as_jupyter_saves(notebook("x <- c(1, 2)(", language="R")))
    assert sandbox.run("--write").returncode == 0
    broken = {"cut.ipynb": good[:-40], "empty.ipynb": "", "list.ipynb": "[]", "cell.ipynb": '{"cells": [1]}'}
    for name, text in broken.items():
        sandbox.write(name, text)
    done = sandbox.run("--write")
    assert done.returncode == 2
    assert done.stderr.count("is not a notebook") == len(broken)
    assert {name: sandbox.read(name) for name in broken} == broken
