"""The torch facts: the data is what the probe finds, and it holds the facts that the analysis rests on."""

import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from autograd_fix import facts
from autograd_fix.facts import RESULT, WEIGHT
from tools.torch_probe import declared, measure

ROOT = Path(__file__).parents[1]
DATA = Path(facts.__file__).parent
TABLES = {"ops": facts.op, "layers": facts.layer, "distributions": facts.distribution}
F = "torch.nn.functional."


def table(name, folder=DATA):
    return json.loads((folder / f"{name}.json").read_text())


def form(op, *tensors, requires=None):
    op = facts.op(op) if isinstance(op, str) else op
    (found,) = [each for each in op.forms if each.tensors == set(tensors) and each.requires == requires]
    return found


def saves(op, *tensors, requires=None):
    return dict(form(op, *tensors, requires=requires).saves)


def test_data_is_what_the_probe_finds(tmp_path):
    probed = table("ops")["(torch)"]["version"]
    if torch.__version__.partition("+")[0] != probed:
        pytest.skip(f"the data is from torch {probed}")
    subprocess.run([sys.executable, "-m", "tools.torch_probe", tmp_path], cwd=ROOT, check=True)
    for name in TABLES:
        old, new = table(name), table(name, tmp_path)
        assert [key for key in old | new if old.get(key) != new.get(key)] == []


@pytest.mark.parametrize("name", TABLES)
def test_every_entry_loads_and_points_at_its_own_parameters(name):
    for key in table(name).keys() - {"(torch)"}:
        entry = TABLES[name](key)
        ops = {
            "ops": lambda e: [e],
            "layers": lambda e: [e.call],
            "distributions": lambda e: e.methods.values(),
        }
        for op in ops[name](entry):
            operands = {*range(len(op.params)), RESULT, WEIGHT}
            assert op.forms and set(op.writes) <= operands, key
            for each in op.forms:
                assert each.tensors | each.flows <= operands, key
                assert each.requires is None or each.requires in op.params, key
                assert all(kept in operands and needing <= each.flows for kept, needing in each.saves), key
    assert TABLES[name]("no_such_name") is None


def test_loading_imports_no_torch():
    code = "import sys, autograd_fix.facts as f; assert f.op('torch.add') and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_public_method_and_function_has_an_entry():
    owners = {
        "Tensor": torch.Tensor,
        **{f"torch.{n}": getattr(torch, n) for n in ("linalg", "fft", "special")},
    }
    names = [
        f"{prefix}.{name}"
        for prefix, owner in owners.items()
        for name in dir(owner)
        if not name.startswith("_") and inspect.isroutine(getattr(owner, name))
    ]
    assert len(names) > 600
    assert [name for name in names if facts.op(name) is None] == []


@pytest.mark.parametrize(
    "name", ["relu", "sigmoid", "tanh", "exp", "softmax", "norm", "std", "max", "logsumexp"]
)
def test_saves_its_output(name):
    assert saves(f"Tensor.{name}", 0)[RESULT] == {0}
    assert saves(f"torch.{name}", 0)[RESULT] == {0}


def test_does_not_save_its_output():
    ops = [facts.op(name) for name in (F + "conv2d", F + "linear", F + "batch_norm", "Tensor.__add__")]
    ops += [facts.layer(name).call for name in ("Conv2d", "Linear", "BatchNorm2d")]
    assert all(RESULT not in dict(each.saves + each.cuda_saves) for op in ops for each in op.forms)
    assert saves("Tensor.max", 0, requires="dim") == {}


@pytest.mark.parametrize(("function", "layer"), [("leaky_relu", "LeakyReLU"), ("elu", "ELU")])
def test_saves_its_output_only_in_place(function, layer):
    for op in (facts.op(F + function), facts.layer(layer).call):
        assert saves(op, 0) == {0: {0}}
        assert dict(op.inplace_saves) == {RESULT: {0}}


def test_saves_depend_on_who_needs_gradient():
    assert saves("Tensor.__mul__", 0, 1) == {0: {1}, 1: {0}}
    assert saves("Tensor.__mul__", 0) == {}
    assert saves(facts.layer("Linear").call, 0) == {0: {WEIGHT}, WEIGHT: {0}}
    assert saves(facts.layer("Conv2d").call, 0)[WEIGHT] == {0, WEIGHT}


def test_an_in_place_op_copies_its_own_target():
    """So `x *= x.sigmoid()` and `x /= x.sum()` are fine, and `x *= x` and `x /= x.norm()` are not."""
    assert saves("Tensor.__imul__", 0, 1) == {1: {0}}
    assert set(saves("Tensor.__itruediv__", 0, 1)) == {1}
    assert 0 not in saves("Tensor.sigmoid", 0) | saves("Tensor.sum", 0)
    assert 0 in saves("Tensor.norm", 0)


@pytest.mark.parametrize(
    ("name", "tensors", "integer"),
    [
        (F + "embedding", (0, 1), "input"),
        (F + "cross_entropy", (0, 1), "target"),
        (F + "nll_loss", (0, 1), "target"),
        ("Tensor.gather", (0, 2), "index"),
        ("Tensor.index_select", (0, 2), "index"),
        ("Tensor.masked_fill", (0, 1), "mask"),
        ("Tensor.__getitem__", (0, 1), "index"),
    ],
)
def test_integer_operands_are_saved(name, tensors, integer):
    position = facts.op(name).position(integer)
    assert position in saves(name, *tensors)
    assert position not in form(name, *tensors).flows


def test_a_copy_is_no_save():
    assert form(facts.layer("Linear").call, 0).copied_if_strided == {0}
    assert saves(facts.layer("AdaptiveAvgPool2d").call, 0) == {}
    assert saves("torch.cat", 0) == {}


def test_cudnn_saves_the_output_of_a_recurrent_layer():
    gru = form(facts.layer("GRU").call, 0)
    assert RESULT not in dict(gru.saves)
    assert dict(gru.cuda_saves)[RESULT] == {0, WEIGHT}


MAY_ALIAS = {
    "Tensor.": "to type float double half bfloat16 long int short char byte bool cfloat "
    "type_as contiguous cpu cuda __pos__ sum_to_size resolve_conj "
    "detach data numpy reshape reshape_as view_as flatten ravel conj positive real T mT "
    "squeeze to_dense pin_memory __getitem__",
    "torch.": "as_tensor asarray from_numpy einsum atleast_2d broadcast_tensors meshgrid dropout flatten",
    F: "dropout dropout2d alpha_dropout",
    "einops.": "rearrange repeat reduce einsum",
}


def test_what_may_return_its_input_is_never_fresh():
    names = [prefix + name for prefix, names in MAY_ALIAS.items() for name in names.split()]
    assert [name for name in names if facts.op(name).aliasing == "fresh"] == []
    layers = ("Identity", "Flatten", "Unflatten", "Dropout", "Dropout2d", "AlphaDropout")
    assert [name for name in layers if facts.layer(name).call.aliasing == "fresh"] == []
    assert facts.op("torch.einsum").aliased == (1,)


@pytest.mark.parametrize(
    ("aliasing", "names"),
    [
        ("multi", "chunk split unbind __iter__"),
        ("view", "view transpose narrow select T"),
        ("maybe", "reshape contiguous to"),
        ("expand", "expand expand_as"),
        ("detach", "detach data"),
        ("fresh", "clone add repeat masked_fill"),
    ],
)
def test_kinds_of_aliasing(aliasing, names):
    assert {facts.op(f"Tensor.{name}").aliasing for name in names.split()} == {aliasing}


def test_twins():
    for name in ("add", "masked_fill", "clamp", "tril", "unsqueeze"):
        assert facts.op(f"Tensor.{name}_").twin == name
    for name in ("bernoulli", "resize", "requires_grad", "gt", "zero", "copy", "normal"):
        assert facts.op(f"Tensor.{name}_").twin is None
    assert facts.op("Tensor.__itruediv__").twin == "__truediv__"
    assert facts.op("Tensor.gt").dtype == "bool"


def test_twins_that_lose_a_transposed_layout():
    for name in ("masked_fill", "tril", "cumsum", "scatter", "index_add", "addmm"):
        assert facts.op(f"Tensor.{name}").layout == "contiguous"
    assert facts.op("Tensor.clone").layout == facts.op("Tensor.add").layout == "keeps"


def test_what_counts_as_a_write():
    assert facts.op("Tensor.unsqueeze_").writes == (0,) and facts.op("Tensor.unsqueeze_").reshapes
    assert not facts.op("Tensor.add_").reshapes
    for name in ("requires_grad_", "share_memory_", "detach_", "retain_grad", "__imatmul__"):
        assert facts.op(f"Tensor.{name}").writes == ()
    assert facts.op("torch.nn.init.normal_").under_no_grad
    assert not facts.op("Tensor.normal_").under_no_grad


def test_parameters_bind_as_torch_binds_them():
    dropout = facts.op(F + "dropout")
    assert dropout.params[2] == "training" and dropout.params[dropout.inplace_flag] == "inplace"
    leaky = facts.layer("LeakyReLU")
    assert leaky.init_params[leaky.call.inplace_flag] == "inplace"
    maximum = facts.op("torch.max")
    assert [maximum.position(name) for name in ("dim", "axis", "other", "nothing")] == [1, 1, 1, None]
    assert facts.op("torch.zeros").variadic and facts.op("torch.zeros").allocates


def test_distributions_cover_construction_and_call():
    log_prob = facts.distribution("Categorical").methods["log_prob"]
    logits, value = log_prob.position("logits"), log_prob.position("value")
    assert saves(log_prob, logits, value, requires="logits")[value] == {logits}
    normal = facts.distribution("Normal").methods
    assert form(normal["rsample"], 0, 1).flows == {0, 1}
    assert form(normal["sample"], 0, 1).flows == set()


def test_collectives_have_torchs_parameters():
    for name in (name for name in table("ops") if name.startswith("torch.distributed.")):
        function = getattr(dist, name.rpartition(".")[2])
        assert facts.op(name).params == tuple(inspect.signature(function).parameters), name


COLLECTIVES = """
import json, sys, torch, torch.distributed as dist
rank = int(sys.argv[1])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
def mine(size=2): return torch.full((size,), rank + 1.0)
def pair(): return [mine(), mine()]
calls = {
    "all_reduce": [mine()], "broadcast": [mine(), 1], "reduce": [mine(), 0], "all_gather": [pair(), mine()],
    "all_gather_into_tensor": [mine(4), mine()], "reduce_scatter_tensor": [mine(), mine(4)],
    "all_to_all_single": [mine(), mine()], "scatter": [mine(), pair() if rank else None, 1],
    "gather": [mine(), None if rank else pair(), 0], "send" if rank else "recv": [mine(), 1 - rank],
}
seen = {}
for name, arguments in calls.items():
    getattr(dist, name)(*arguments)
    operands = [a if isinstance(a, list) else [a] if torch.is_tensor(a) else [] for a in arguments]
    writes = [i for i, tensors in enumerate(operands) if any((t != rank + 1).any() for t in tensors)]
    seen[name] = writes, any(t._version for i in writes for t in operands[i])
dist.barrier()
dist.destroy_process_group()
print(json.dumps(seen))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_collectives_write_what_the_data_says_on_gloo(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    commands = [[sys.executable, "-c", COLLECTIVES, rank, tmp_path / "store"] for rank in "01"]
    with subprocess.Popen(commands[1], stdout=subprocess.DEVNULL) as peer:
        try:
            output = subprocess.run(commands[0], stdout=subprocess.PIPE, check=True, timeout=120).stdout
        finally:
            peer.kill()
    seen = json.loads(output.splitlines()[-1])
    assert len(seen) == 10
    for name, (writes, counted) in seen.items():
        op = facts.op(f"torch.distributed.{name}")
        assert (name, op.writes, op.tracked) == (name, tuple(writes), counted)


@pytest.mark.parametrize("name", declared.SPARSE_OPS)
def test_sparse_ops_save_what_is_declared(name):
    function, op = getattr(torch.sparse, name.rpartition(".")[2]), declared.SPARSE_OPS[name]
    second = torch.rand(3, 3) if op.params[1] == "mat2" else 1
    arguments = dict(zip(op.params, (torch.rand(3, 3).to_sparse(), second), strict=True))
    call = measure.Call(
        lambda given: function(*given.values()), arguments, {key: op.position(key) for key in arguments}
    )
    found = {
        (kept, needing)
        for needing in op.forms[0].tensors
        for kept in (-1, *op.forms[0].tensors)
        if measure._backward_fails(call, needing, kept)
    }
    assert found == {(kept, needing) for kept, all_needing in op.forms[0].saves for needing in all_needing}
