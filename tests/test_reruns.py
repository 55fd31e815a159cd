"""A run that the tool adds changes no file that existed, and goes no further than its proof needs."""

import os
import socket
import sys
import textwrap
from pathlib import Path

import pytest

from autograd_fix.trace import launch, verify
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.program import Program
from autograd_fix.trace.rerun import landlock
from autograd_fix.trace.rerun.runner import Runner
from autograd_fix.trace.signals import Signals

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a shell and symbolic links")

TRAIN = """\
import glob, io, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile, numpy, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range({steps}):
    y = model(torch.ones(2)).sigmoid()
    y += 1
    y.pow(2).sum().backward()
    optimizer.step()
{after_each_step}
"""

PYTHON_WRITES = """
    torch.save({"step": step}, "../results/best.pt")
    assert torch.load("../results/best.pt") == {"step": step}
    torch.save(model.state_dict(), "checkpoints/last.tmp")
    os.replace("checkpoints/last.tmp", "checkpoints/last.pt")
    assert not os.path.exists("checkpoints/last.tmp")
    torch.jit.script(model).save("../results/script.pt")
    torch.jit.load("../results/script.pt")
    numpy.save("../results/array.npy", numpy.ones(2))
    with open("log.txt", "a") as log:
        log.write("more")
    assert pathlib.Path("log.txt").read_text() == "old" + "more" * (step + 1)
    pathlib.Path("../results/notes.txt").write_text("new")
    os.chmod("../results/notes.txt", 0o600)
    with sqlite3.connect("study.db") as database:
        database.execute(f"create table t{step} (a)")
    shutil.rmtree("samples")
    assert not glob.glob("samples/*")
    os.makedirs("samples/deep")
    shutil.copy("log.txt", "samples/deep")
    assert glob.glob("samples/**/*.*", recursive=True) == ["samples/deep/log.txt"]
    os.rename("runs" if step == 0 else f"runs{step - 1}", f"runs{step}")
    assert os.listdir(f"runs{step}") == ["events"]
    pathlib.Path("latest").unlink()
    os.symlink("log.txt", "latest")
    assert open("latest").read().endswith("more")
    with tempfile.NamedTemporaryFile(dir=".") as file:
        file.write(b"x")
    try:
        io.FileIO("../results/notes.txt", "w")
    except PermissionError:
        pass
    subprocess.run([sys.executable, "-c", "open('log.txt', 'r+').write('old')"], check=True)
    os.system("echo gone > ../results/best.pt; rm -rf ../results")
    try:
        subprocess.run(["cp", "train.py", "log.txt"])
    except PermissionError:
        pass
"""


def program(after_each_step="", steps=1000):
    return TRAIN.format(
        steps=steps, after_each_step=textwrap.indent(textwrap.dedent(after_each_step), "    ")
    )


def snapshot(folder):
    paths = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    return {
        path: (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in paths
        if "__pycache__" not in path.parts
    }


@pytest.mark.parametrize("with_landlock", [True, False])
def test_no_kind_of_write_reaches_a_real_file(sandbox, monkeypatch, with_landlock):
    if with_landlock and not landlock.version():
        pytest.skip("needs Landlock")
    if not with_landlock:
        monkeypatch.setattr(landlock, "version", lambda: 0)
    for name in ("best.pt", "script.pt", "array.npy", "notes.txt", "disk/last.pt"):
        sandbox.write(f"../results/{name}", "old")
    for name in ("log.txt", "samples/a.png", "samples/deep/b.png", "runs/events"):
        sandbox.write(name, "old")
    sandbox.write("study.db", "")
    (sandbox.root / "checkpoints").symlink_to("../results/disk")
    (sandbox.root / "latest").symlink_to("runs/events")
    script = sandbox.write("train.py", program(PYTHON_WRITES))
    monkeypatch.chdir(sandbox.root)
    before = snapshot(sandbox.root.parent)
    first = launch.run_alone(Program("train.py"), Plan(), Signals(), None).record
    patch = {script: script.read_bytes().replace(b"y += 1", b"y = y + 1")}
    verdict = verify.Verifier(Runner(Signals()), first, None).verify(patch)
    assert snapshot(sandbox.root.parent) == before
    assert (verdict.result, "fails" in verdict.reason) == ("verified", False), verdict.reason
    assert verdict.reason.startswith("in 3 backward passes")


@pytest.mark.skipif(not landlock.version(), reason="needs Landlock")
def test_a_write_by_compiled_code_is_refused(sandbox):
    weights = sandbox.write("weights", "old")
    sandbox.write("train.py", program("import ctypes; ctypes.CDLL(None).fopen(b'weights', b'w')"))
    assert "\nverified: " in sandbox.run("run", "--verify", "train.py").stdout
    assert weights.read_text() == "old"


def test_the_rest_of_a_shell_script_does_not_run_again(sandbox):
    sandbox.write("job/train.py", program("assert (os.environ['RATE'], input()) == ('3', 'typed')", steps=1))
    sandbox.write("job/answers", "typed\n")
    sandbox.write("train.sh", f"echo ran >> count\ncd {sandbox.root}/job\nRATE=3 python train.py < answers\n")
    report = sandbox.run("run", "--verify", "train.sh").stdout
    assert "\nverified: in 1 backward pass, every gradient equals that of the program as written." in report
    assert sandbox.read("count") == "ran\n"


def test_a_rerun_switches_loggers_off_and_runs_no_handler_when_it_is_stopped(sandbox):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        log = f"socket.socket(type=socket.SOCK_DGRAM).sendto(text.encode(), {server.getsockname()})"
        head = f"import atexit, os, socket\ndef log(text): {log}\natexit.register(log, 'upload')\n"
        sandbox.write("train.py", head + "log(os.environ['WANDB_MODE'])\n" + program())
        sandbox.env["WANDB_MODE"] = "online"
        report = sandbox.run("run", "--verify", "train.py").stdout
        assert [server.recv(99) for _ in range(4)] == [b"online", b"upload", b"disabled", b"disabled"]
        with pytest.raises(BlockingIOError):
            server.recv(99)
    assert "other network requests were made again" in report


def test_a_large_project_is_not_copied(sandbox):
    with sandbox.write("data.bin", "").open("wb") as file:
        file.truncate(3 * 2**30)
    sandbox.write("train.py", "import os; os.makedirs('out'); os.chdir('out')\n" + program())
    assert "\nverified: " in sandbox.run("run", "--verify", "train.py").stdout


@pytest.mark.parametrize("launcher", ["torchrun --standalone --nproc-per-node 2 train.py", "sh ranks.sh"])
def test_all_ranks_run_again(sandbox, launcher):
    join = "torch.distributed.init_process_group('gloo', f'file://{tempfile.gettempdir()}/ranks', "
    join += "rank=int(os.environ['RANK']), world_size=2)\n"
    source = program().replace(
        "optimizer =", join + "model = torch.nn.parallel.DistributedDataParallel(model)\noptimizer ="
    )
    sandbox.write("train.py", source)
    sandbox.write("ranks.sh", "RANK=0 python train.py &\nRANK=1 python train.py\nwait\n")
    sandbox.env["TMPDIR"] = str(sandbox.root.parent)
    done = sandbox.run("run", "--verify", "--", "sh", "-c", f"{launcher} 2> /dev/null")
    assert "\nverified: in 6 backward passes" in done.stdout
