"""With `keep_going`, a faulty program gets the gradients of an autograd that copies what it saves."""

import contextlib

import pytest
import torch
from harness.cases import cases
from harness.running import run
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

from autograd_fix.trace import AutogradFault, trace


def kept_going(action):
    with contextlib.suppress(AutogradFault), trace(keep_going=True) as block:
        result = action()
    return result, block


@pytest.mark.parametrize("case", cases("repair"), ids=str)
def test_a_case_gets_the_right_result(case):
    right = run(case.files, copying_saves=True)
    if right.error:
        pytest.skip("torch refuses the write on the spot")
    files = {**case.files, "main.py": case.files["main.py"] + "# traced\n"}
    outcome, block = kept_going(lambda: run(files))
    assert any(outcome.differs_from(each) is None for each in (right, *map(run, case.references)))
    assert block.findings


def through_an_offset_view(h):
    y = h[2:].sin()
    h[:1] += 1
    h[3:].mul_(2)
    return y


def reshaped_then_written(h):
    y = h.exp()
    y.unsqueeze_(0).mul_(3)
    return y


def data_replaced(h):
    scale = torch.ones(6)
    y = h * scale
    scale.data = torch.zeros(6)
    return y


def under_own_hooks(h):
    with saved_tensors_hooks(lambda saved: saved, lambda saved: saved):
        y = h.sin()
    h += 1
    return y


def inside_a_checkpoint(h):
    return checkpoint(lambda x: x.sigmoid().mul_(2).sin(), h, use_reentrant=False)


@pytest.mark.parametrize(
    ("program", "repaired"),
    [
        (through_an_offset_view, lambda h: h[2:].sin()),
        (reshaped_then_written, lambda h: 3 * h.exp()),
        (data_replaced, lambda h: h),
        (under_own_hooks, torch.sin),
        (inside_a_checkpoint, lambda h: (2 * h.sigmoid()).sin()),
    ],
    ids=lambda each: each.__name__,
)
def test_gradients_are_those_of_the_repaired_program(program, repaired):
    x = torch.linspace(-1, 2, 6, requires_grad=True)

    def gradient(function):
        return torch.autograd.grad(function(x * 2).sum(), x)[0]

    found, block = kept_going(lambda: gradient(program))
    torch.testing.assert_close(found, gradient(repaired))
    assert block.faults and all(fault.is_protected for fault in block.faults)


def test_a_stale_step_is_not_trusted():
    layer = torch.nn.Linear(2, 2)
    with pytest.raises(AutogradFault, match="cannot be trusted"), trace(keep_going=True):
        loss = layer(layer(torch.ones(2))).sum()
        loss.backward(retain_graph=True)
        torch.optim.SGD(layer.parameters(), lr=0.1).step()
        loss.backward()


@pytest.mark.filterwarnings("error")
def test_selective_checkpointing_works_as_it_does_untraced():
    from torch.utils.checkpoint import create_selective_checkpoint_contexts as contexts

    def gradient():
        x = torch.ones(2, 2, requires_grad=True)
        y = checkpoint(
            lambda x: (x @ x).sin(),
            x,
            use_reentrant=False,
            context_fn=lambda: contexts([torch.ops.aten.mm.default]),
        )
        return torch.autograd.grad(y.sum(), x)[0]

    with trace():
        traced = gradient()
    torch.testing.assert_close(traced, gradient())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "block",
    [lambda t, other: (t * other).tanh(), lambda t, other: (t + other.expand(2, 3) * 2).tanh()],
    ids=["saved", "only read"],
)
def test_a_checkpoint_is_recomputed_with_the_values_that_it_first_read(block, reentrant):
    other, x = torch.ones(3), torch.ones(3, requires_grad=True)
    (right,) = torch.autograd.grad(block(x, other).sum(), x)

    def program():
        y = checkpoint(lambda t: block(t, other), x, use_reentrant=reentrant)
        other.mul_(2)
        y.sum().backward()

    with pytest.raises(AutogradFault, match="the gradients are right") as caught, trace(keep_going=True):
        program()
    torch.testing.assert_close((x.grad, other), (right, torch.full((3,), 2.0)))
    assert ["checkpointed function" in each.message for each in caught.value.findings] == [True]


def test_a_checkpoint_that_overwrites_what_it_reads_is_not_trusted():
    scale = torch.ones(3)

    def block(t):
        y = (t * scale).tanh()
        scale.mul_(2)
        return y.sin()

    with pytest.raises(AutogradFault, match="cannot be trusted"), trace(keep_going=True):
        checkpoint(block, torch.ones(3, requires_grad=True), use_reentrant=False).sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_changed_tensor_that_no_gradient_depends_on_is_no_fault(reentrant):
    shift, norm = torch.ones(2, 3), torch.nn.BatchNorm1d(3)

    def block(t):
        return norm(t * shift[0]).tanh() + shift[1]

    with trace():
        ys = [checkpoint(block, torch.randn(4, 3, requires_grad=True), use_reentrant=reentrant) for _ in "ab"]
        shift.data[1] += 1
        sum(ys).sum().backward()


@pytest.mark.parametrize("hooks", [torch.autograd.graph.save_on_cpu, contextlib.nullcontext])
def test_conjugate_views_keep_their_sign(hooks):
    x = torch.tensor([1 + 2j, 3 - 1j], requires_grad=True)

    def gradient(write):
        other = torch.tensor([2 + 1j, -1j])
        with hooks():
            y = x * other.conj() + x * other * 3 + x.real * other.conj().imag
        write(other)
        return torch.autograd.grad(y.abs().sum(), x)[0]

    torch.testing.assert_close(kept_going(lambda: gradient(lambda other: other.mul_(2)))[0], gradient(id))


def test_batch_norm_writes_the_statistics_that_an_eval_forward_saved():
    x = torch.randn(8, 3, requires_grad=True)

    def gradient(trains):
        norm = torch.nn.BatchNorm1d(3)
        y = norm.eval()(x)
        norm.train(trains)(x.detach() * 5)
        return torch.autograd.grad(y.pow(2).sum(), x)[0]

    assert not torch.allclose(gradient(True), gradient(False))
    found, block = kept_going(lambda: gradient(True))
    torch.testing.assert_close(found, gradient(False))
    assert [each.rule.code for each in block.findings] == ["AGF105"]


def test_a_program_that_torch_stopped_is_not_said_to_have_gone_on(sandbox):
    sandbox.write(
        "train.py",
        "import sys, torch\nsys.excepthook = lambda *_: 0\ntorch.ones(2, requires_grad=True).add_(1)\n",
    )
    report = sandbox.run("run", "--keep-going", "train.py").stdout
    assert "could not get past" in report and "went on" not in report


BUFFER = """\
import torch
from torch.utils.checkpoint import checkpoint


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(3))

    def block(self, t):
        return (t * self.scale).tanh()

    def forward(self, x):
        y = checkpoint(self.block, x, use_reentrant=False)
        self.scale *= 2
        return y


Net()(torch.ones(3, requires_grad=True)).sum().backward()
"""


@pytest.mark.parametrize("words", [["run", "--write"], ["--write"]])
def test_no_fix_hides_what_a_checkpoint_reads_again(sandbox, words):
    sandbox.write("train.py", BUFFER)
    sandbox.run(*words, "train.py")
    assert sandbox.read("train.py") == BUFFER
    sandbox.write("train.py", BUFFER.replace("t * self.scale", "t * self.scale.clone()"))
    assert "train.py:15:9: AGF101" in sandbox.run("run", "train.py").stdout
