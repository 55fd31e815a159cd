"""`autograd-fix run` and `pytest --autograd-fix`, through the command, on real torch."""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import textwrap

import pytest
import torch

from autograd_fix.cli import main

COMMAND = [sys.executable, "-m", "autograd_fix", "run"]
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
HEADER = "import os, sys, torch\nfrom torch import nn\n"
FAULTY = """
    x = torch.linspace(-1, 1, 4).requires_grad_()
    y = x.sigmoid()
    y += 1  # write
    print("before backward")
    y.pow(2).sum().backward()
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*parts, name="train.py"):
    """Write a program, and return the lines that are marked as faulty writes."""
    source = HEADER + "".join(map(textwrap.dedent, parts))
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w", encoding="utf-8") as file:
        file.write(source)
    return [number for number, line in enumerate(source.split("\n"), 1) if line.endswith("# write")]


def run(*words, **options):
    return subprocess.run([*COMMAND, *words], capture_output=True, text=True, timeout=120, **options)


def report(*words, **options):
    done = run("--output-format", "json", *words, **options)
    return json.loads(done.stdout), done


def lines(findings):
    return [finding["line"] for finding in findings]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--master-port={probe.getsockname()[1]}"


@pytest.mark.parametrize("target", [["tools/show.py"], ["-m", "tools.show"]])
def test_program_runs_as_python_runs_it(target, tmp_path):
    program = """
        import sitecustomize
        print(__name__, __file__, sys.argv, sys.path, input(), sitecustomize.THEIRS)
        print("warning", file=sys.stderr)
        sys.exit(3)
    """
    save(program, name="tools/show.py")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("THEIRS = 1")
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    options = {"input": "typed\n", "env": os.environ | {"PYTHONPATH": path}}
    words = [*target, "--diff", "--", "-h", "a b"]
    plain = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
    traced = run(*words, **options)
    assert (traced.returncode, traced.stdout) == (3, plain.stdout)
    assert traced.stderr.startswith(plain.stderr)
    assert "failed with exit status 3" in traced.stderr


def test_program_sets_its_environment_before_torch_loads(tmp_path):
    program = "import os\nos.environ['OMP_NUM_THREADS'] = os.environ['MKL_NUM_THREADS'] = '1'\n"
    (tmp_path / "train.py").write_text(program + "import torch\nprint(torch.get_num_threads())")
    done = run("train.py")
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert "ran no backward" in done.stderr


def test_first_faulty_backward_stops_the_program():
    (write,) = save("try:" + FAULTY + "\nexcept Exception: pass\nopen('weights', 'w')")
    done = run("train.py")
    assert done.returncode == 1
    assert not os.path.exists("weights")
    assert "Traceback" not in done.stderr
    for text in (
        "before backward",
        f"train.py:{write}:5: AGF101",
        "`sigmoid` saved its result",
        "--keep-going",
    ):
        assert text in done.stdout


def test_keep_going_collects_later_faults_and_survives_a_kill():
    later = """
        z = x.exp()
        z.data.mul_(2)  # write
        z.sum().backward()
        os.kill(os.getpid(), 9)
    """
    writes = save(FAULTY, later)
    findings, done = report("--keep-going", "train.py")
    assert (lines(findings), [each["code"] for each in findings]) == (writes, ["AGF101", "AGF105"])
    assert done.returncode == 1
    assert "the gradients are right" in done.stderr
    assert "exit status 137" in done.stderr


@pytest.mark.parametrize(
    ("handler", "status"),
    [("sys.exit(7)", 7), ("logging.exception(''); raise SystemExit(7)", 7), ("logging.exception('')", 0)],
)
def test_caught_error_is_a_fault_if_the_program_then_fails(handler, status):
    program = f"""
        import logging
        weight = torch.ones(2, requires_grad=True)
        try:
            weight -= 1  # write
        except RuntimeError:
            {handler}
    """
    writes = save(program)
    findings, done = report("--exit-zero", "train.py")
    assert (lines(findings), done.returncode) == (writes if status else [], status)


def test_fault_on_a_thread_stops_the_whole_program():
    program = """
        import threading
        y = torch.ones(2, requires_grad=True).exp()
        y += 1  # write
        thread = threading.Thread(target=lambda: y.sum().backward())
        thread.start()
        thread.join()
        open("weights", "w")
    """
    writes = save(program)
    findings, done = report("train.py")
    assert (lines(findings), done.returncode, os.path.exists("weights")) == (writes, 1, False)


def test_steps_with_data_loader_workers():
    program = """
        class Outer(torch.optim.SGD):
            def step(self):
                super().step()
        model = nn.Linear(2, 1)
        torch.optim.SGD(model.parameters(), lr=0.1)
        optimizer = Outer(model.parameters(), lr=0.1)
        if __name__ == "__main__":
            for batch in torch.utils.data.DataLoader(torch.ones(1000, 2), num_workers=2):
                print("step")
                model(batch).sum().backward()
                optimizer.step()
    """
    save(program)
    done = run("--steps", "3", "train.py")
    assert (done.returncode, done.stdout) == (0, "step\n" * 3)
    assert "Stopped the program after 3 optimizer steps" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("send", [os.kill, getattr(os, "killpg", None)], ids=["process", "group"])
def test_report_comes_after_ctrl_c(send):
    writes = save(FAULTY, "print('waiting', flush=True)\nimport time\ntime.sleep(100)\n")
    command = [*COMMAND, "--keep-going", "--output-format=json", "-o", "report.json", "train.py"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"waiting\n" in iter(process.stdout.readline, b"")
        send(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=60)[1]
    with open("report.json") as file:
        assert lines(json.load(file)) == writes
    assert process.returncode == 1
    assert b"interrupted" in errors


def test_spawned_process_is_traced():
    program = """
        def work(rank):
            first, _ = torch.ones(4, requires_grad=True).exp().chunk(2)
            first *= 2  # write
        if __name__ == "__main__":
            torch.multiprocessing.spawn(work)
    """
    writes = save(program)
    findings, _ = report("train.py")
    assert (lines(findings), findings[0]["code"]) == (writes, "AGF104")


DISTRIBUTED = """
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Tanh()))
    for _ in range(2):
        model(torch.randn(4, 2)).sum().backward()
    y = model(torch.randn(4, 2))
    torch.distributed.all_reduce(y.detach())  # write
    y.sum().backward()
"""


@pytest.mark.parametrize("outside", [True, False], ids=["torchrun starts us", "we start torchrun"])
def test_two_ranks_report_a_fault_once(outside):
    writes = save(DISTRIBUTED)
    ours, torchrun = ["run", "--output-format=json"], [*TORCHRUN, free_port()]
    words = [*torchrun, "-m", "autograd_fix", *ours] if outside else ["-m", "autograd_fix", *ours, *torchrun]
    done = subprocess.run([sys.executable, *words, "train.py"], capture_output=True, text=True, timeout=180)
    findings = json.loads(done.stdout)
    assert (lines(findings), findings[0]["code"], done.returncode) == (writes, "AGF105", 1)


def test_write_in_an_installed_package_stands_on_the_users_line_and_is_not_edited(tmp_path):
    library = "def shift(y):\n    y += 1\n    return y\n"
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text(library)
    program = """
        sys.path.append("site-packages")
        import library
        y = torch.ones(2, requires_grad=True).exp()
        library.shift(y).sum().backward()  # write
    """
    writes = save(program)
    findings, _ = report("--write", "train.py")
    assert (lines(findings), findings[0]["path"]) == (writes, "train.py")
    assert ("site-packages/library.py", 2) in [
        (each["path"], each["line"]) for each in findings[0]["related"]
    ]
    assert (tmp_path / "site-packages/library.py").read_text() == library


def test_diff_is_only_a_patch_and_it_gives_the_right_gradient():
    save(FAULTY)
    done = run("--diff", "--verify", "train.py")
    assert done.returncode == 1
    assert "before backward" in done.stderr
    assert "\nverified: " in done.stderr
    subprocess.run(["git", "apply"], input=done.stdout, text=True, check=True)
    x = runpy.run_path("train.py")["x"]
    torch.testing.assert_close(x.grad, torch.autograd.grad((x.sigmoid() + 1).pow(2).sum(), x)[0])


def test_write_repairs_a_model_from_a_configuration_and_leaves_other_writes(tmp_path):
    program = """
        import json
        model = nn.Sequential(*(getattr(nn, name)() for name in json.loads('["Tanh", "Sigmoid"]')))
        x = torch.linspace(-1, 1, 4).requires_grad_()
        y = model(x)
        y *= 3  # write
        total = y.sum()
        total += 1
        total.backward()
    """
    writes = save(program)
    findings, done = report("--write", "train.py")
    assert (lines(findings), findings[0]["fix"], done.returncode) == (writes, "safe", 1)
    assert "total += 1" in (tmp_path / "train.py").read_text()
    x = runpy.run_path("train.py")["x"]
    torch.testing.assert_close(x.grad, torch.autograd.grad(3 * x.tanh().sigmoid().sum(), x)[0])


def test_file_edited_during_the_run_gets_no_fix(tmp_path):
    save("open(__file__, 'a').write('# edited')", FAULTY)
    done = run("--write", "train.py")
    assert "changed while the program ran" in done.stdout
    assert "y += 1" in (tmp_path / "train.py").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name the program"),
        (["missing.py"], "missing.py: does not exist"),
        (["no-such-command", "train.py"], "no command on PATH"),
        (["-m", "no_such_module"], "no module named"),
        (["notebook.ipynb"], "autograd_fix.trace()"),
        (["."], "no __main__.py"),
        (["--diff", "--write", "train.py"], "cannot be used together"),
        (["-o", "train.py", "train.py"], "would overwrite"),
        (["--steps", "0", "train.py"], "--steps"),
    ],
)
def test_wrong_usage(words, message):
    save("print('ran')")
    done = run(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_without_torch_it_says_how_to_install(monkeypatch, capfd):
    save()
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "argv", ["autograd-fix", "run", "train.py"])
    with pytest.raises(SystemExit) as stop:
        main()
    assert stop.value.code == 2
    assert "pip install autograd-fix" in capfd.readouterr().err


SUITE = """
    import pytest
    @pytest.fixture
    def y():
        return torch.ones(2, requires_grad=True).exp()
    @pytest.mark.parametrize("n", [2, 3])
    def test_silent(y, n):
        y.data.mul_(n)  # write
        y.sum().backward()
    def test_expects_the_error(y):
        y += 1
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()
    def test_leaf():
        torch.ones(2, requires_grad=True).add_(1)  # write
    def test_fine(y):
        y.sum().backward()
"""


def test_pytest_flag_fails_the_faulty_tests_and_lists_each_write_once():
    silent, leaf = save(SUITE, name="test_model.py")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", "-rN", "--autograd-fix"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    assert "3 failed, 2 passed" in output
    assert (
        output.count(f"test_model.py:{silent}: AGF105") == output.count(f"test_model.py:{leaf}: AGF103") == 1
    )


def test_notebook_cells_are_named():
    import nbformat
    from nbclient import NotebookClient

    cells = [
        "import torch, autograd_fix\ndef head(x):\n    return x.sigmoid()",
        "with autograd_fix.trace():\n    y = head(torch.ones(2, requires_grad=True))\n"
        "    y += 1\n    y.sum().backward()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", allow_errors=True).execute()
    message = notebook.cells[1].outputs[-1].evalue
    assert "Cell In[2], line 3: AGF101" in message
    assert "Cell In[1], line 3: `sigmoid` saved its result here\n      return x.sigmoid()" in message
