"""`out_of_place(model)` makes a model take backward hooks, and keeps all that it computes."""

import copy
import functools
import inspect
import pickle
import traceback
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from autograd_fix import out_of_place
from autograd_fix.live import InPlaceWarning

pytestmark = pytest.mark.filterwarnings("error::autograd_fix.live.InPlaceWarning")


def halved(x):
    x *= 0.5
    return x


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.out, self.act = nn.Linear(4, 4), nn.Linear(4, 4), nn.ReLU(inplace=True)

    @logged
    def forward(self, x):
        h = halved(self.out(self.act(self.fc(x))))
        h += x
        return F.relu(h, inplace=True)


class Scaled(Residual):
    def forward(self, x):
        h = self.fc(super().forward(x))
        h.relu_()
        return h * 2


class Stage(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Residual(), Scaled()

    def forward(self, x):
        for block in self.children():
            x = block(x)
        return x


class PreActivation(nn.Module):
    """The shortcut reads what the in-place layer has written."""

    def __init__(self, norm):
        super().__init__()
        self.stem, self.norm, self.act, self.fc = (
            nn.Linear(4, 4),
            norm,
            nn.ReLU(inplace=True),
            nn.Linear(4, 4),
        )

    def forward(self, x):
        x = self.stem(x)
        return self.fc(self.act(self.norm(x))) + x


def results(model, dtype=torch.float32):
    x = torch.linspace(-2, 2, 12, dtype=dtype).view(3, 4).requires_grad_()
    out = model(x * 1)
    return [out, *torch.autograd.grad(out.square().sum(), [x, *model.parameters()])]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-6)


def hooked(model):
    for layer in model.modules():
        if not list(layer.children()):
            layer.register_full_backward_hook(lambda *_: None)
    return model


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Stage()


def test_it_takes_hooks_afterwards_and_other_models_stay_as_they_were(model):
    before, other, keys = results(model), copy.deepcopy(model), list(model.state_dict())
    assert out_of_place(model) is model
    assert_same(results(hooked(model)), before)
    assert (list(model.state_dict()), isinstance(model.second, Scaled)) == (keys, True)
    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        results(hooked(other))


def test_dtypes_stay_under_autocast(model):
    with torch.autocast("cpu"):
        before = results(model)
    with torch.autocast("cpu"):
        assert_same(results(out_of_place(model)), before)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_out_of_place_too(model, copied):
    before = results(model)
    assert_same(results(hooked(copied(out_of_place(model)))), before)


def test_it_compiles_and_runs_under_ddp(model, monkeypatch):
    before = results(model)
    out_of_place(model)
    assert_same(results(torch.compile(model, backend="aot_eager", fullgraph=True)), before)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model)
        wrapped(torch.linspace(-2, 2, 12).view(3, 4)).square().sum().backward()
        del wrapped  # freed after the group, it would hold the GIL and wait for a gloo thread that needs it
    finally:
        dist.destroy_process_group()
    assert_same([each.grad for each in model.parameters()], before[2:])


def test_a_traceback_shows_source_and_a_second_call_does_nothing(model):
    classes = [type(each) for each in out_of_place(model).modules()]
    assert [type(each) for each in out_of_place(model).modules()] == classes
    with pytest.raises(RuntimeError) as caught:
        model(torch.ones(3, 5))
    assert "h = halved(self.out(" in "".join(traceback.format_tb(caught.tb))
    assert "h += x" not in inspect.getsource(model.first.forward)


def test_the_live_layer_decides_whether_its_result_is_its_input():
    out_of_place(fresh := PreActivation(nn.LayerNorm(4)))
    assert not fresh.act.inplace
    shared = PreActivation(nn.Identity())
    before = results(shared)
    for example in (None, torch.randn(3, 4)):
        with pytest.warns(InPlaceWarning, match=r"act, called at .*test_out_of_place.py:\d+: ") as caught:
            out_of_place(shared, example)
        assert (len(caught), shared.act.inplace) == (1, True)
        assert_same(results(shared), before)


def test_a_write_that_a_forward_hook_would_notice_stays():
    model, seen = PreActivation(nn.LayerNorm(4)), []
    model.norm.register_forward_hook(lambda layer, inputs, output: seen.append(output))
    with pytest.warns(InPlaceWarning):
        out_of_place(model, torch.randn(3, 4))
    results(model)
    assert seen[-1].min() == 0


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.fc(x))

    def loss(self, x):
        code = self.fc(x)
        return self.act(code).sum() + code.abs().sum()


@pytest.mark.parametrize("has_example", [False, True])
def test_a_write_that_another_method_relies_on_stays(has_example):
    model, x = Autoencoder(), torch.randn(8, 3)
    expected = model.loss(x)
    with pytest.warns(InPlaceWarning, match="act, called at .*: another reference reads"):
        out_of_place(model, x if has_example else None)
    assert torch.equal(model.loss(x), expected)


class Picky(nn.Sequential):
    def forward(self, x):
        return self[0](x) if type(self[0]) in {Residual} else x


def test_a_model_that_tests_the_class_of_a_layer_computes_the_same():
    model = Picky(Residual())
    x = torch.randn(2, model[0].fc.in_features)
    expected = model(x)
    with pytest.warns(InPlaceWarning, match="the exact class"):
        out_of_place(model)
    assert torch.equal(model(x), expected)


def test_an_example_settles_what_has_no_proof_and_leaves_no_trace():
    def build():
        torch.manual_seed(0)
        return nn.Sequential(nn.BatchNorm1d(4), PreActivation(nn.AvgPool1d(1)), PreActivation(Reshaping()))

    with pytest.warns(InPlaceWarning):
        assert out_of_place(build())[2].act.inplace
    model, untouched = build(), build()
    state = torch.get_rng_state()
    out_of_place(model, (torch.linspace(-1, 1, 12).view(3, 4),))
    assert torch.equal(torch.get_rng_state(), state)
    assert_same(model.state_dict(), untouched.state_dict())
    assert all(each.grad is None for each in model.parameters())
    assert_same(results(hooked(model)), results(untouched))


class Reshaping(nn.Module):
    def forward(self, x):
        return x.t().reshape(-1).view(3, 4)  # a copy for this shape, and a view for some others


def test_a_layer_with_no_source_gets_its_flags_off_and_a_mention():
    names = {"nn": nn}
    exec("class Made(nn.Sequential):\n    def forward(self, x):\n        return self[1](self[0](x))", names)
    model = nn.Sequential(names["Made"](nn.Linear(4, 4), nn.ReLU(True)))
    before = results(model)
    with pytest.warns(InPlaceWarning, match="0: it has no source"):
        out_of_place(model)
    assert_same(results(hooked(model)), before)


def test_wrong_arguments_are_named(model):
    with pytest.raises(TypeError, match="not function"):
        out_of_place(halved)
    with (
        pytest.raises(ValueError, match="fails on example_inputs before any change"),
        warnings.catch_warnings(),
    ):
        out_of_place(model, torch.ones(5))
    assert model.first.act.inplace
