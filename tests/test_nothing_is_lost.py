"""Files that cannot be read, parsed or written are named and left whole, and the others are done."""

import os
import resource
import signal
import stat
import subprocess
import sys
import time

import psutil
import pytest
from samples import WORKING, fixed

from autograd_fix.cli import writing
from autograd_fix.source.errors import MAX_CODE_SIZE, SourceError

BAD = {
    "python2.py": (b"print 'hello'\n", "Python 2"),
    "nul.py": (WORKING.encode() + b"\0", "NUL"),
    "syntax.py": (WORKING.encode() + b"def broken(:\n", "syntax.py:7: cannot be parsed"),
    "cp1252.py": (WORKING.encode() + b"# caf\xe9\n", "not valid utf-8"),
    "coding.py": (b"# coding: klingon\n", "unknown encoding"),
    "utf16.py": (WORKING.encode("utf-16"), "UTF-16"),
    "brackets.py": (b"x = " + b"(" * 5000 + b")" * 5000 + b"\n", "nested too deeply"),
    "sum.py": (b"import torch\nx = 1" + b" + x" * 200_000 + b"\nx /= 2\n", "nested too deeply"),
    "table.py": (b"x = [" + b"1," * 1_000_000 + b"]\n", "too large"),
    "signs.py": (b"x = $\nx = " + b"-" * 200_000 + b"1\n", "cannot be parsed"),
    "huge.py": (b"#" * (MAX_CODE_SIZE + 1), "too large"),
}


def limited(kind, limit):
    return lambda: resource.setrlimit(kind, (limit, limit))


def test_bad_files_are_named_under_a_memory_cap_and_the_others_done(sandbox):
    for name, (data, _) in BAD.items():
        sandbox.write(name, data)
    good = WORKING.replace("normalise", "scale")  # a file that cannot be read may call what it names
    sandbox.write("good.py", good)
    os.mkfifo(sandbox.root / "pipe.py")
    (sandbox.root / "dangling.py").symlink_to("gone.py")
    done = sandbox.run("--write", preexec_fn=limited(resource.RLIMIT_AS, 2 << 30))
    assert done.returncode == 2
    for name, (data, cause) in BAD.items():
        assert any(name in line and cause in line for line in done.stderr.splitlines()), name
        assert (sandbox.root / name).read_bytes() == data
    assert "pipe.py: is not a regular file" in done.stderr
    assert "gone.py: cannot be read" in done.stderr
    assert sandbox.read("good.py") == fixed(good)


def test_links_and_modes_survive(sandbox):
    script = sandbox.write("real/script.py", WORKING)
    script.chmod(0o751)
    (sandbox.root / "link.py").symlink_to(script)
    first = sandbox.write("first.py", WORKING)
    os.link(first, sandbox.root / "second.txt")
    assert sandbox.run("--write", "link.py", "first.py").returncode == 0
    assert (sandbox.root / "link.py").is_symlink()
    assert stat.S_IMODE(script.stat().st_mode) == 0o751
    assert sandbox.read("real/script.py") == sandbox.read("second.txt") == fixed(WORKING)
    assert not list(sandbox.root.rglob(".*"))


def test_a_read_only_file_keeps_its_finding(sandbox):
    sandbox.write("locked.py", WORKING).chmod(0o444)
    sandbox.write("open.py", WORKING)
    done = sandbox.run("--write")
    assert done.returncode == 2
    assert "locked.py: cannot be written: it is read-only" in done.stderr
    assert done.stdout.startswith("locked.py:5:5: AGF001")
    assert (sandbox.read("locked.py"), sandbox.read("open.py")) == (WORKING, fixed(WORKING))


@pytest.mark.parametrize("has_hard_link", [False, True])
def test_a_full_disk_leaves_the_file_whole(sandbox, has_hard_link):
    path = sandbox.write("a.py", WORKING)
    if has_hard_link:
        os.link(path, sandbox.root / "b.txt")
    # There is room for the old text, and so for a backup, but not for the new one.
    env = sandbox.env | {"PYTHONDONTWRITEBYTECODE": "1"}
    done = sandbox.run("--write", env=env, preexec_fn=limited(resource.RLIMIT_FSIZE, len(WORKING)))
    assert done.returncode == 2
    assert "a.py: cannot be written" in done.stderr
    assert sandbox.read("a.py") == WORKING
    assert not list(sandbox.root.glob(".*"))


def test_a_file_that_changed_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / "a.py"
    path.write_bytes(b"edited")
    with pytest.raises(SourceError, match="changed since it was read"):
        writing.write_file(path, b"read", b"fixed")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"edited"]


def test_ctrl_c_waits_for_a_write_in_place(tmp_path, monkeypatch):
    path = tmp_path / "a.py"
    path.write_bytes(b"old")
    os.link(path, tmp_path / "b.py")
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        writing.write_file(path, b"old", b"new text")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new text"] * 2


LONG = "".join(WORKING.replace("normalise", f"f{n}") for n in range(60))


def start_with_workers(sandbox):
    names = [f"m{n:02}.py" for n in range(40)]
    for name in names:
        sandbox.write(name, LONG)
    command = [sandbox.program, "--write", "--jobs", "2"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, cwd=sandbox.root, start_new_session=True, **streams)
    while len(workers := psutil.Process(process.pid).children()) < 2:
        assert process.poll() is None
        time.sleep(0.005)
    return process, workers, names


def test_a_killed_worker_costs_one_file(sandbox):
    process, workers, names = start_with_workers(sandbox)
    workers[0].kill()
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 2
    (lost,) = [name for name in names if sandbox.read(name) != fixed(LONG)]
    assert sandbox.read(lost) == LONG
    assert errors == f"error: {lost}: the worker process died on this file, so it is left alone\n"


@pytest.mark.parametrize("how", ["ctrl-c", "parent killed"])
def test_an_interrupted_run_leaves_files_whole_and_no_workers(sandbox, how):
    process, _, names = start_with_workers(sandbox)
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    errors = process.communicate(timeout=120)[1]  # returns once the workers too have closed the pipe
    assert process.returncode == (130 if how == "ctrl-c" else -signal.SIGKILL)
    assert "Traceback" not in errors
    assert all(sandbox.read(name) in (LONG, fixed(LONG)) for name in names)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train.py", "pass\n"),
        ("notes.ipynb", "{}"),
        ("launch", "#!/bin/sh\n"),
        ("best.pt", "PK\0"),
        ("pyproject.toml", "#"),
    ],
)
@pytest.mark.parametrize("words", [[], ["--write"], ["run"]])
def test_a_report_replaces_no_work_of_the_users(sandbox, name, content, words):
    sandbox.write(name, content)
    sandbox.write("m.py", WORKING)
    done = sandbox.run(*words, "-o", name, "m.py")
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert (sandbox.read(name), sandbox.read("m.py")) == (content, WORKING)


def test_spawned_workers_import_nothing_from_the_working_folder(sandbox):
    for name in ("signal", "select", "types", "pickle"):
        sandbox.write(f"{name}.py", "open('ran', 'w')\n")
    sandbox.write("m.py", WORKING)
    launcher = "from autograd_fix import cli\nfrom autograd_fix.fixing import workers\n"
    launcher += "workers.START_METHOD = 'spawn'\n"
    script = sandbox.write("../launch.py", launcher + "if __name__ == '__main__':\n    cli.main()\n")
    done = subprocess.run(
        [sys.executable, script, "-j", "2"], cwd=sandbox.root, capture_output=True, text=True
    )
    assert (done.returncode, "m.py:5" in done.stdout, (sandbox.root / "ran").exists()) == (1, True, False)
