"""pyproject.toml, the flags that override it, and `noqa` comments."""

import pytest
from samples import FAULTY, WORKING

from autograd_fix.fixing.selection import choose_rules
from autograd_fix.rules import Rule

TABLE = "[tool.autograd-fix]\n"


def test_the_nearest_table_holds_and_flags_override_it(sandbox):
    for folder in ("", "plain/", "strict/"):
        sandbox.write(f"{folder}w.py", WORKING)
    sandbox.write("e.py", FAULTY)
    sandbox.write("pyproject.toml", TABLE + "minimal = true\n")
    sandbox.write("plain/pyproject.toml", "[project]\nname = 'plain'\n")
    sandbox.write("strict/pyproject.toml", TABLE + "ignore = ['AGF1']\n")
    assert sandbox.reported_files() == {"e.py", "strict/w.py"}
    assert sandbox.reported_files("--minimal") == {"e.py"}
    assert sandbox.reported_files("--no-minimal", "--ignore", "AGF101,AGF102") == {
        "w.py",
        "plain/w.py",
        "strict/w.py",
    }
    assert len(sandbox.reported_files("--isolated")) == 4


def test_keep_dtype_from_the_table_reaches_the_fix(sandbox):
    sandbox.write(
        "a.py", "import torch\ndef f(w, b):\n    a = torch.mm(w, w).half()\n    a /= b\n    return a\n"
    )
    assert "+    a = a.clone().div_(b)" in sandbox.run("--diff").stdout
    sandbox.write("pyproject.toml", TABLE + "keep-dtype = false\n")
    assert "+    a = a / b" in sandbox.run("--diff").stdout


@pytest.mark.parametrize(("mildest", "code"), [("error", 0), ("suspect", 1), ("warning", 1)])
def test_fail_on_names_the_mildest_finding_that_fails(sandbox, mildest, code):
    sandbox.write("a.py", "import torch\ndef f(a):\n    a = torch.tanh(a)\n    a /= 2\n    return a\n")
    done = sandbox.run("--fail-on", mildest)
    assert (done.returncode, "suspect" in done.stdout) == (code, True)
    sandbox.write("pyproject.toml", TABLE + f'fail-on = "{mildest}"\n')
    assert sandbox.run().returncode == code
    assert sandbox.run("--fail-on", "errors").stderr.rstrip().endswith("did you mean 'error'?")


def test_exclude_and_per_file_ignores(sandbox):
    for name in ("a.py", "a_pb2.py", "old/x/a.py", "src/old/a.py", "lib/v1/a.py", "tests/unit/a.py"):
        sandbox.write(name, WORKING)
    excluded = "exclude = ['*_pb2.py', './old/', 'lib\\v1']\n"
    sandbox.write("pyproject.toml", TABLE + excluded + "per-file-ignores = { 'tests/**/*.py' = ['AGF0'] }\n")
    assert sandbox.reported_files() == {"a.py", "src/old/a.py"}
    assert sandbox.reported_files("--extend-exclude", "old") == {"a.py"}
    assert sandbox.reported_files("--exclude", "a.py") == {"a_pb2.py"}
    assert sandbox.reported_files("old/x/a.py") == {"old/x/a.py"}
    assert sandbox.reported_files("--force-exclude", "old/x/a.py", "a.py") == {"a.py"}


def test_the_more_specific_selector_wins():
    assert choose_rules(["AGF101"], ["AGF1"]) == {Rule.SAVED_TENSOR_OVERWRITTEN}
    assert choose_rules(["ALL"], ["AGF0", "agf1"]) == {rule for rule in Rule if rule.code.startswith("AGF2")}
    assert choose_rules(["stale-step"], ["AGF201"]) == set()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            TABLE + "keep_dtype = true",
            "unknown key 'keep_dtype' in [tool.autograd-fix]; did you mean 'keep-dtype'?",
        ),
        (TABLE + "select = ['stale-steps']", "did you mean 'stale-step'?"),
        (TABLE + "minimal = 'True'", "did you mean true?"),
        (TABLE + "exclude = 'old'", 'did you mean ["old"]?'),
        (TABLE + "per-file-ignores = { 'a.py' = ['E501'] }", "unknown rule 'E501'"),
        (TABLE + "minimal = ", "is not valid TOML"),
        (TABLE.encode() + b"# caf\xe9", "is not valid UTF-8"),
        ("[tool.autograd_fix]", "did you mean [tool.autograd-fix]?"),
    ],
)
def test_wrong_settings_are_named_and_nothing_is_written(sandbox, settings, message):
    sandbox.write("a.py", WORKING)
    sandbox.write("pyproject.toml", settings)
    done = sandbox.run("--write")
    assert done.returncode == 2
    assert done.stderr.startswith("error: pyproject.toml: ")
    assert message in done.stderr
    assert sandbox.read("a.py") == WORKING


def test_settings_as_windows_saves_them(sandbox):
    for encoding in ("utf-8-sig", "utf-16"):
        sandbox.write(f"{encoding}/a.py", WORKING)
        sandbox.write(
            f"{encoding}/pyproject.toml", "[tool.autograd-fix]\r\nminimal = true\r\n".encode(encoding)
        )
    assert sandbox.run().returncode == 0


def test_noqa(sandbox):
    silenced = ["  # noqa", "  # NOQA:AGF001", "  # why # noqa: E501, AGF001 since", "\n# autograd-fix: noqa"]
    silenced += ["\n# autograd-fix: noqa: AGF001"]
    heard = [
        "  # noqa: E501",
        "  # noqa: AGF002",
        "; c = '# noqa'",
        "\n    # noqa",
        "\n# autograd-fix: noqa: AGF101",
    ]
    sources = {
        f"m{n}.py": WORKING.replace("a /= b", "a /= b" + end) for n, end in enumerate(silenced + heard)
    }
    for name, source in sources.items():
        sandbox.write(name, source)
    sandbox.run("--write")
    assert [sandbox.read(name) == source for name, source in sources.items()] == [True] * 5 + [False] * 5
