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
