"""The recipes in docs/integrations.md, run as they are written, and the package as users install it."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from samples import FAULTY, REPOSITORY, WORKING, fixed

PAGE = (REPOSITORY / "docs/integrations.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def shell(sandbox, command, stdin=""):
    keywords = {"cwd": sandbox.root, "env": sandbox.env, "capture_output": True, "text": True}
    return subprocess.run(command, shell=True, input=stdin, **keywords)


def test_pycharm_external_tools(sandbox):
    path = sandbox.write("my models/a.py", FAULTY)
    macros = {"$FilePath$": str(path), "$SelectionStartLine$": "7", "$SelectionEndLine$": "7"}

    def arguments(name):
        row = re.search(rf"^\| {name} \| `(.*)` \|$", PAGE, re.MULTILINE)[1]
        return shlex.split(re.sub(r"\$\w+\$", lambda macro: macros[macro[0]], row))

    pattern = re.search(r"\| Output filters \| `(.*)` \|", PAGE)[1]
    for macro, group in {"$FILE_PATH$": "(/.+?)", "$LINE$": r"(\d+)", "$COLUMN$": r"(\d+)"}.items():
        pattern = pattern.replace(macro, group)
    assert re.findall(pattern, sandbox.run(*arguments("Check")).stdout) == [(str(path), "7", "5")]
    for name in ("Fix errors", "Fix selection"):
        path.write_text(FAULTY)
        assert sandbox.run(*arguments(name)).returncode == 0
        assert path.read_text() == fixed(FAULTY)


def test_vs_code_tasks(sandbox):
    path = sandbox.write("my models/a.py", FAULTY)
    sandbox.write("b.py", WORKING)
    check, fix_line = json.loads(blocks("json")[0])["tasks"]
    assert check["command"] == fix_line["command"] == "autograd-fix"
    problems = [
        (matcher["severity"], *(match[matcher["pattern"][key]] for key in ("file", "line", "column", "code")))
        for line in sandbox.run(*check["args"]).stdout.splitlines()
        for matcher in check["problemMatcher"]
        if (match := re.match(matcher["pattern"]["regexp"], line))
    ]
    other = str(sandbox.root / "b.py")
    assert problems == [("error", str(path), "7", "5", "AGF101"), ("info", other, "5", "5", "AGF001")]
    sandbox.run(
        *(word.replace("${file}", str(path)).replace("${lineNumber}", "7") for word in fix_line["args"])
    )
    assert path.read_text() == fixed(FAULTY)


def test_vim_and_emacs(sandbox):
    sandbox.write("a.py", FAULTY)
    for language, pattern in (("vim", r"system\('(.*)'\)"), ("elisp", r'\(compile "(.*)"\)')):
        (line,) = shell(sandbox, re.search(pattern, blocks(language)[0])[1]).stdout.splitlines()
        assert line.startswith("a.py:7:5: AGF101 ")
    command = re.search(r":%!(.*)", blocks("vim")[0])[1].replace("%:S", "a.py")
    for source in (FAULTY, "def broken(:\n"):
        assert shell(sandbox, command + " 2>&1", source).stdout == fixed(source)


def test_github_actions(sandbox):
    sandbox.write("a.py", FAULTY)
    (job,) = yaml.safe_load(blocks("yaml")[1])["jobs"].values()
    done = shell(sandbox, job["steps"][-1]["run"])
    assert done.returncode == 1
    assert done.stdout.startswith("::error ")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of what the package is built from, so that builds leave nothing in the working tree."""
    copy = tmp_path_factory.mktemp("checkout")
    for name in ("codemods", "cli", "docs"):
        shutil.copytree(REPOSITORY / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "LICENSE", ".pre-commit-hooks.yaml", *REPOSITORY.glob("README.md")):
        shutil.copy(REPOSITORY / name, copy)
    return copy


def test_the_wheel_holds_one_whole_package(checkout, tmp_path):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, checkout]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    homes = {"codemods": "autograd_fix", "cli": "autograd_fix/cli", "docs/rules": "autograd_fix/rule_pages"}
    assert packed == {
        Path(home, path.relative_to(checkout / folder)).as_posix()
        for folder, home in homes.items()
        for path in (checkout / folder).rglob("*.*")
        if path.is_file()
    }
    assert not re.search(r"^Requires-Dist: torch[^;\n]*$", metadata, re.MULTILINE)


def test_pre_commit_installs_the_hooks_from_git_and_runs_them(sandbox, checkout, tmp_path):
    """The only test that needs the package index: pre-commit builds an environment for the hooks."""
    hooks = type(sandbox)(checkout)
    sandbox.write("a.py", FAULTY)
    sandbox.write("b.py", WORKING)
    for repository in (hooks, sandbox):
        repository.git("init")
        repository.git("add", ".")
        repository.git("commit", "-m", "Start")
    sandbox.env["PRE_COMMIT_HOME"] = str(tmp_path / "pre-commit")
    done = shell(sandbox, f"pre-commit try-repo {shlex.quote(str(checkout))} --all-files")
    assert done.returncode == 1
    assert "a.py:7:5: AGF101" in done.stdout, done.stdout
    assert "files were modified by this hook" in done.stdout
    assert (sandbox.read("a.py"), sandbox.read("b.py")) == (fixed(FAULTY), WORKING)
    documented = yaml.safe_load(blocks("yaml")[0])["repos"][0]["hooks"]
    assert all(f"hook id: {hook['id']}\n" in done.stdout for hook in documented)
