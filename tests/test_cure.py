"""`autograd-fix cure` ends with a patch that gives the gradients as written, or with no edit."""

import json
import os
import sys

import pytest
from harness.running import run

HEAD = """\
import torch
from torch import nn


def mlp(n_in, n_out):
    return nn.Sequential(nn.Linear(n_in, 6), nn.Tanh(), nn.Linear(6, n_out))


def main():
    maker, judge = mlp(2, 3), mlp(3, 1)
    maker_opt = torch.optim.SGD(maker.parameters(), lr=0.3)
    judge_opt = torch.optim.SGD(judge.parameters(), lr=0.3)
"""
TAIL = """\
    return [each.detach() for net in (maker, judge) for each in net.parameters()]


if __name__ == "__main__":
    main()
"""
GAN = """\
    for noise in torch.randn(3, 5, 2):
        score = judge(maker(noise))
        judge_opt.zero_grad()
        score.square().mean().backward(retain_graph=True)
        judge_opt.step()
        maker_opt.zero_grad()
        (-score.mean()).backward()
        maker_opt.step()
"""
STEPS_TWICE = """\
    for noise in torch.randn(3, 5, 2):
        maker_loss = judge(maker(noise)).mean()
        for _ in (0,):
            judge(torch.randn(5, 3)).square().mean().backward()
        judge_opt.step()
        judge_opt.zero_grad()
        judge(torch.randn(5, 3)).abs().mean().backward()
        judge_opt.step()
        maker_opt.zero_grad()
        maker_loss.backward()
        maker_opt.step()
        judge_opt.zero_grad()
"""
SCHEDULED = "    schedule = torch.optim.lr_scheduler.StepLR(judge_opt, 3)\n" + GAN.replace(
    "judge_opt.step()\n", "judge_opt.step()\n        schedule.step()\n"
)
SCALED = """\
    maker_scaler, judge_scaler = torch.amp.GradScaler("cpu"), torch.amp.GradScaler("cpu")
    for noise in torch.randn(3, 5, 2):
        score = judge(maker(noise))
        judge_opt.zero_grad()
        judge_scaler.scale(score.square().mean()).backward(retain_graph=True)
        judge_scaler.step(judge_opt)
        judge_scaler.update()
        maker_opt.zero_grad()
        maker_scaler.scale(-score.mean()).backward()
        maker_scaler.step(maker_opt)
        maker_scaler.update()
"""
IN_A_HELPER = """\
    def update(optimizer, loss):
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()

    for noise in torch.randn(3, 5, 2):
        score = judge(maker(noise))
        update(judge_opt, score.square().mean())
        update(maker_opt, -score.mean())
"""
TWO_WRITES = """\
    for noise in torch.randn(3, 5, 2):
        made = maker(noise).tanh()
        made += 1
        judge(made).sum().backward()
        score = judge(made.detach()).sigmoid()
        score *= 2
        score.sum().backward()
        judge_opt.step()
"""


def program(loop):
    return HEAD + loop + TAIL


@pytest.fixture
def sandbox(sandbox):
    """The programs here crash, and print their own tracebacks."""
    sandbox.is_program_failing = True
    return sandbox


@pytest.mark.parametrize(
    ("loop", "added"),
    [
        (GAN, "backward(inputs=list(maker.parameters()))\n        judge_opt.step()"),
        (SCHEDULED, "parameters()))\n        judge_opt.step()\n        schedule.step()"),
        (SCALED, "parameters()))\n        judge_scaler.step(judge_opt)\n        judge_scaler.update()"),
        (STEPS_TWICE, "maker_gradients = torch.autograd.grad(maker_loss, maker_parameters"),
        (IN_A_HELPER, "saved_tensors_hooks(torch.clone"),
        (TWO_WRITES, "score = score * 2"),
    ],
    ids=[
        "step moved",
        "with its schedule",
        "with its scaler",
        "gradient first",
        "saves copied",
        "one fault after another",
    ],
)
def test_an_exact_cure_is_written_without_the_unsafe_flag(sandbox, loop, added):
    sandbox.write("main.py", program(loop))
    done = sandbox.run("cure", "--write", "main.py")
    assert (done.returncode, "The cure is exact" in done.stderr) == (1, True), done.stderr
    assert added in sandbox.read("main.py")
    as_written = run({"main.py": program(loop)}, copying_saves=True)
    assert run({"main.py": sandbox.read("main.py")}).differs_from(as_written) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            "judge_opt.step()",
            "for p in judge.parameters():\n            p.data.clamp_(-9 + 2 * it, 9 - 2 * it)",
        ),
        ("judge_opt.step()", "if it == 4:\n            continue"),
        ("judge_opt.step()", "average.append(judge[0].weight.detach().clone())"),
        ("maker_opt.step()", "maker[0].requires_grad_(it < 4)"),
        ("maker_opt.step()", "it == 4 and maker_opt.add_param_group({'params': [shift]})"),
        ("(-score.mean()).backward()", "nn.utils.clip_grad_norm_(both, 1e9 if it < 4 else 0.01)"),
        ("judge_opt.zero_grad()", None),
    ],
    ids=["clamp", "continue", "average", "freeze", "new group", "clip both", "accumulate"],
)
def test_a_fix_does_not_change_what_only_later_iterations_do(sandbox, old, new):
    """No rerun gets that far, so the source must show it."""
    start = "    shift, average = torch.zeros(2, requires_grad=True), []\n"
    start += "    both = [*maker.parameters(), *judge.parameters()]\n" if "both" in (new or "") else ""
    loop = GAN.replace("noise in torch.randn(3, 5, 2)", "it, noise in enumerate(torch.randn(7, 5, 2))")
    loop = loop.replace(old, f"{old}\n        {new}" if new else f"if it < 5:\n            {old}")
    source = program(start + loop.replace("maker(noise)", "maker(noise + shift)"))
    source = source.replace("    return [", "    return average, shift.detach(), [")
    sandbox.write("main.py", source)
    sandbox.run("cure", "--write", "main.py")
    as_written = run({"main.py": source}, copying_saves=True)
    assert run({"main.py": sandbox.read("main.py")}).differs_from(as_written) is None


def test_the_patch_alone_is_on_stdout_and_a_leak_between_losses_is_named(sandbox):
    both_at_the_top = GAN.replace("        maker_opt.zero_grad()\n", "").replace(
        "        score =", "        print('noise')\n        maker_opt.zero_grad()\n        score ="
    )
    sandbox.write("main.py", program(both_at_the_top))
    done = sandbox.run("cure", "main.py")
    assert sandbox.read("main.py") == program(both_at_the_top)
    assert "the backward at main.py:18 also adds to the gradients of the step at main.py:21" in done.stderr
    sandbox.git("init")
    sandbox.git("apply", stdin=done.raw)
    as_written = run({"main.py": program(both_at_the_top)}, copying_saves=True)
    assert run({"main.py": sandbox.read("main.py")}).differs_from(as_written) is None


CARRIED = """\
    {start}
    for noise in torch.randn(3, 5, 2):
        loss = judge(maker(noise)).square().mean()
        maker_opt.zero_grad()
        {use}.backward()
        maker_opt.step()
"""


@pytest.mark.parametrize(
    ("start", "use", "added"),
    [
        ("total = 0", "total = total + loss\n        total", "step()\n        total = 0\n"),
        ("losses = []", "losses.append(loss)\n        sum(losses)", "step()\n        losses.clear()\n"),
        ("goal = maker(torch.ones(2)).sum()", "(loss + 0 * goal)", "with torch.no_grad():\n        goal ="),
    ],
    ids=["total", "list", "constant"],
)
def test_a_cure_that_changes_the_training_needs_the_unsafe_flag(sandbox, start, use, added):
    source = program(CARRIED.format(start=start, use=use))
    sandbox.write("main.py", source)
    if start == "total = 0":
        shown = sandbox.run("cure", "--write", "main.py")
        assert (sandbox.read("main.py"), "+        total = 0" in shown.stdout) == (source, True)
    sandbox.run("cure", "--write", "--unsafe-fixes", "main.py")
    assert added in sandbox.read("main.py")
    each_batch_alone = run({"main.py": program(CARRIED.format(start="pass", use="loss"))})
    assert run({"main.py": sandbox.read("main.py")}).differs_from(each_batch_alone) is None


def test_a_store_is_not_detached_if_that_would_leave_a_network_untrained(sandbox):
    loop = """\
    offset, scores = torch.zeros(1, requires_grad=True), torch.zeros(0, 3)
    for noise in torch.randn(3, 5, 2):
        scores = torch.cat([scores, maker(noise)])
        maker_opt.zero_grad()
        (scores + offset).square().mean().backward()
        maker_opt.step()
"""
    sandbox.write("main.py", program(loop))
    done = sandbox.run("cure", "--write", "--unsafe-fixes", "--output-format", "json", "main.py")
    assert (done.returncode, sandbox.read("main.py")) == (1, program(loop))
    assert "but some parameters get no gradient after it" in done.stderr
    assert [(each["code"], each["fix"], each["patch"]) for each in json.loads(done.stdout)] == [
        ("AGF202", None, None)
    ]


def test_a_program_with_no_fault_is_left_alone(sandbox):
    sound = program(TWO_WRITES.replace(".tanh()", "").replace(".sigmoid()", ""))
    sandbox.write("main.py", sound)
    done = sandbox.run("cure", "--write", "main.py")
    assert (done.returncode, done.stdout, sandbox.read("main.py")) == (0, "", sound)


VMAP = """\
import torch


def loss(weight, sample):
    total = torch.zeros(())
    total += (weight * sample).sum()
    row = torch.zeros(2)
    row[0] = (weight * sample).square().sum()
    return total + row.sum()


def main():
    per_sample = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0))
    return per_sample(torch.ones(3), torch.randn(4, 3))


if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize("command", [["cure", "--write"], ["--minimal", "--write"]], ids=["cure", "source"])
def test_per_sample_gradients_work_after_the_fix(sandbox, command):
    sandbox.write("main.py", VMAP)
    if command[0] != "cure":
        assert [(each["code"], each["line"]) for each in sandbox.findings()] == [("AGF107", 6), ("AGF107", 8)]
    sandbox.run(*command, "main.py")
    one_by_one = VMAP.replace(
        "per_sample(torch.ones(3), torch.randn(4, 3))", "(s := torch.randn(4, 3)) + 2 * s * s"
    )
    assert run({"main.py": sandbox.read("main.py")}).differs_from(run({"main.py": one_by_one})) is None


LIBRARY = """\
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)

    def forward(self, x):
        out = self.act(self.fc(x))
        out += x
        return out
"""
HOOKED = """\
import torch
from zoo import Block

model = Block()
model.fc.register_full_backward_hook(lambda *_: None)
model(torch.ones(3, requires_grad=True)).sum().backward()
"""


def test_a_fault_in_an_installed_model_is_cured_in_the_users_code(sandbox):
    library = sandbox.write("env/site-packages/zoo/__init__.py", LIBRARY)
    sandbox.write("main.py", HOOKED)
    env = {**sandbox.env, "PYTHONPATH": str(library.parents[1])}
    done = sandbox.run("run", "--output-format", "json", "--upstream-patch", "up.patch", "main.py", env=env)
    (finding,) = json.loads(done.stdout)
    assert (5, "the backward hook was registered here") in [
        (r["line"], r["message"]) for r in finding["related"]
    ]
    assert finding["upstream_patch"] == sandbox.read("up.patch")
    assert "nn.ReLU(inplace=False)" in sandbox.read("up.patch")
    assert "autograd_fix.out_of_place(model)" in done.stderr
    sandbox.run("cure", "--write", "main.py", env=env)
    assert "model = Block()\nautograd_fix.out_of_place(model)\n" in sandbox.read("main.py")
    assert (sandbox.run("run", "main.py", env=env).returncode, library.read_text()) == (0, LIBRARY)


def test_a_model_whose_layers_the_user_calls_is_not_changed_without_the_unsafe_flag(sandbox):
    library = sandbox.write("env/site-packages/zoo/__init__.py", LIBRARY)
    source = HOOKED + "for layer in model.children():\n    print(layer(torch.ones(3)))\n"
    sandbox.write("main.py", source)
    done = sandbox.run(
        "cure", "--write", "main.py", env={**sandbox.env, "PYTHONPATH": str(library.parents[1])}
    )
    assert (sandbox.read("main.py"), "+autograd_fix.out_of_place(model)" in done.stdout) == (source, True)


@pytest.mark.skipif(sys.platform != "linux", reason="the ranks talk over the loopback interface of Linux")
def test_two_ranks_started_by_a_shell_script_are_cured(sandbox):
    wrapped = """\
    torch.distributed.init_process_group("gloo")
    maker = nn.parallel.DistributedDataParallel(maker)
"""
    sandbox.write("main.py", program(wrapped + GAN))
    sandbox.write("train.sh", "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 main.py\n")
    env = {**sandbox.env, "GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", "lo")}
    done = sandbox.run("cure", "--write", "train.sh", env=env, timeout=400)
    assert "The cure is exact" in done.stderr, done.stderr
    assert sandbox.read("main.py") != program(wrapped + GAN)
