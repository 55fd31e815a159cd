"""The tracer, `cure` and `out_of_place` on a GPU, where backward runs on a thread of its own."""

import copy

import pytest
import torch
from torch import nn

from autograd_fix import out_of_place
from autograd_fix.trace import AutogradFault, trace

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_write_to_what_only_cudnn_saves_is_named():
    gru = nn.GRU(3, 3).cuda()
    with pytest.raises(AutogradFault, match=r"out \+= 1"), trace():
        out, _ = gru(torch.randn(2, 2, 3, device="cuda"))
        out += 1
        out.sum().backward()


@pytest.mark.parametrize("kernel", ["foreach", "fused"])
def test_a_stale_step_is_named_whatever_kernel_steps(kernel):
    net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)).cuda()
    optimizer = torch.optim.Adam(net.parameters(), **{kernel: True})
    with pytest.raises(AutogradFault, match=r"optimizer\.step\(\)"), trace():
        loss = net(torch.randn(2, 3, device="cuda")).sum()
        loss.backward(retain_graph=True)
        optimizer.step()
        loss.backward()


def test_tracing_changes_no_gradient_under_autocast():
    net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.Dropout(0.5)).cuda()
    images = torch.randn(4, 3, 8, 8, device="cuda")

    def gradients():
        torch.manual_seed(0)
        with torch.autocast("cuda"):
            loss = net(images).float().square().mean()
        return torch.autograd.grad(loss, list(net.parameters()))

    expected = gradients()
    with trace():
        torch.testing.assert_close(gradients(), expected)


GAN = """\
import torch
from torch import nn

maker = nn.Sequential(nn.ConvTranspose2d(4, 8, 4), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 3, 1)).cuda()
judge = nn.Sequential(nn.Conv2d(3, 8, 3), nn.LeakyReLU(0.2), nn.Dropout(0.1), nn.Conv2d(8, 1, 2)).cuda()
maker_opt = torch.optim.Adam(maker.parameters())
judge_opt = torch.optim.Adam(judge.parameters())
for _ in range(5):
    score = judge(maker(torch.randn(16, 4, 1, 1, device="cuda")))
    judge_opt.zero_grad()
    score.square().mean().backward(retain_graph=True)
    judge_opt.step()
    maker_opt.zero_grad()
    (-score.mean()).backward()
    maker_opt.step()
"""


def test_a_gan_is_cured_exactly(sandbox):
    sandbox.write("main.py", GAN)
    done = sandbox.run("cure", "--write", "main.py", timeout=400)
    assert "The cure is exact" in done.stderr, done.stderr
    assert sandbox.run("run", "main.py").returncode == 0


def test_a_model_takes_hooks_and_keeps_its_gradients():
    layers = [nn.Linear(8, 8), nn.Dropout(0.5, inplace=True), nn.Linear(8, 8), nn.ReLU(inplace=True)]
    original, batch = nn.Sequential(*layers).cuda(), torch.randn(64, 8, device="cuda")
    model = out_of_place(copy.deepcopy(original), example_inputs=batch)
    for layer in model:
        layer.register_full_backward_hook(lambda *_: None)
    found, expected = (
        torch.autograd.grad(each.eval()(batch).sum(), list(each.parameters())) for each in (model, original)
    )
    torch.testing.assert_close(found, expected)
