"""`with trace():` on real torch. Each fault is checked against the lines marked in its function."""

import copy
import functools
import gc
import inspect
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint

import autograd_fix
from autograd_fix.trace import AutogradFault, trace

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
FAULTY, WORKING = [], []


def since(*release):
    return pytest.mark.skipif(release > RELEASE, reason="needs a later torch")


def faulty(code, *, silent=False, saved_output=None, marks=()):
    def register(program):
        FAULTY.append(pytest.param(program, code, silent, saved_output, id=program.__name__, marks=marks))
        return program

    return register


def working(program=None, *, marks=()):
    if program is None:
        return functools.partial(working, marks=marks)
    WORKING.append(pytest.param(program, id=program.__name__, marks=marks))
    return program


def marked(program, word):
    lines, start = inspect.getsourcelines(program)
    return {start + n for n, line in enumerate(lines) if word in line.partition("  # ")[2].split()}


def leaf(*shape):
    return torch.randn(*shape or (3, 4), requires_grad=True)


def mlp():
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def in_thread(function):
    errors = []

    def run():
        try:
            function()
        except RuntimeError as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if errors:
        raise errors[0]


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


# Faults


@faulty("AGF101", saved_output=True)
def result_overwritten():
    y = leaf().sigmoid()  # save
    y += 1  # write
    y *= 2
    y.sum().backward()  # backward


@faulty("AGF101", saved_output=False)
def operand_overwritten_right_after_it_was_made():
    source = leaf()
    x = source + 1
    y = x.sin()  # save
    x[0] = 0  # write
    torch.autograd.grad(y.sum(), source)  # backward


@faulty("AGF101", saved_output=True)
def result_of_in_place_op_on_a_view():
    y = (leaf() + 1).view(-1).relu_()  # save
    y += 1  # write
    y.sum().backward()


@faulty("AGF101", saved_output=False)
def operand_after_in_place_op_on_a_view():
    x = (leaf() + 1).view(-1).add_(1)
    y = x.sin()  # save
    x += 1  # write
    y.sum().backward()


@faulty("AGF101", saved_output=True)
def indices_overwritten():
    values, indices = leaf().max(1)  # save
    indices.zero_()  # write
    values.sum().backward()


@faulty("AGF101")
def two_faults_in_a_loop_are_each_told_once():
    total = 0
    for _ in range(3):
        a, b = leaf().exp(), leaf().tanh()
        a += 1  # write
        b.mul_(2)  # write
        total = total + (a + b).sum()
    total.backward()


@faulty("AGF101")
def only_the_shape_changes():
    y = leaf().tanh()
    y.unsqueeze_(0)  # write
    y.sum().backward()


@faulty("AGF101")
def out_argument():
    scratch = torch.ones(3, 4)
    y = leaf() * scratch
    torch.add(scratch, 1, out=scratch)  # write
    y.sum().backward()


@faulty("AGF101")
def harmless_data_write_is_not_blamed():
    y = leaf().sigmoid()
    y.data.clamp_(0, 1)
    y += 1  # write
    y.sum().backward()


@faulty("AGF101")
def under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        y = nn.Linear(4, 4)(leaf()).relu()  # save
        y += 1  # write
    y.sum().backward()


@faulty("AGF101")
def double_backward():
    x = leaf()
    (slope,) = torch.autograd.grad(x.sin().sum(), x, create_graph=True)
    penalty = slope.pow(2).sum()  # save
    slope += 1  # write
    penalty.backward()  # backward


@faulty("AGF101")
def backward_on_another_thread():
    y = leaf().exp()  # save
    y += 1  # write
    in_thread(lambda: y.sum().backward())  # backward


@faulty("AGF101")
def forward_on_another_thread():
    results = []
    in_thread(lambda: results.append(leaf().exp().add_(1)))  # save write
    results[0].sum().backward()


@faulty("AGF101")
def inside_reentrant_checkpoint():
    def block(x):
        y = x.exp()  # save
        y += 1  # write
        return y

    checkpoint(block, leaf(), use_reentrant=True).sum().backward()  # backward


@faulty("AGF101", silent=True)
def inside_checkpoint():
    x = leaf()

    def block(x):
        y = x.exp()  # save
        y += 1  # write
        return y.sin()

    checkpoint(block, x, use_reentrant=False).sum().backward()  # backward
    return [x.grad]


@faulty("AGF101")
def input_of_checkpoint():
    x = leaf() + 1
    y = checkpoint(torch.sin, x, use_reentrant=False)  # save
    x += 1  # write
    y.sum().backward()


@faulty("AGF101", silent=True)
def own_hooks_that_keep_the_storage():
    x = leaf()
    with save_on_cpu():
        y = x.exp()  # save
    y += 1  # write
    y.sum().backward()


@faulty("AGF101")
def compiled_function():
    def block(x):
        y = x.exp()  # save
        y += 1  # write
        return y

    torch.compile(block, backend="eager")(leaf()).sum().backward()


@faulty("AGF102", saved_output=False)
def recurrence():
    rows, weight = torch.ones(3, 4), leaf(4)
    for t in range(1, 3):
        rows[t] = rows[t - 1] * weight  # save write
    rows.sum().backward()


@faulty("AGF103")
def leaf_written():
    weight = leaf()
    weight -= 1  # write


@faulty("AGF103")
def leaf_given_to_in_place_layer():
    act = nn.ReLU(inplace=True)  # layer
    act(leaf())  # write


@faulty("AGF104")
def chunk_written():
    first, _ = (leaf() + 1).chunk(2, 1)
    first *= 2  # write


@faulty("AGF104")
def base_of_chunk_written():
    x = leaf() + 1
    first, _ = x.chunk(2, 1)
    x *= 2  # write
    return first + 1


@faulty("AGF104")
def expanded_tensor_written():
    x = (leaf(1, 4) + 1).expand(3, 4)
    x += leaf()  # write


@faulty("AGF105", silent=True, saved_output=True)
def through_data():
    y = leaf().sigmoid()  # save
    y.data[0].neg_()  # write
    y.sum().backward()


@faulty("AGF105", silent=True)
def signs_of_a_relu_changed_through_data():
    y = torch.tensor([-1.0, 1.0], requires_grad=True).relu()
    y.data.add_(1)  # write
    y.sum().backward()


@faulty("AGF105", silent=True)
def data_assigned():
    x = leaf() + 1
    y = x.sin()  # save
    x.data = x.data * 2  # write
    y.sum().backward()


@faulty("AGF106", saved_output=True)
def result_of_custom_function():
    y = Exp.apply(leaf())  # save
    y += 1  # write
    y.sum().backward()


@faulty("AGF101", saved_output=True)
def in_place_layer_of_a_copied_model():
    model = nn.Sequential(
        nn.Sigmoid(),
        nn.ReLU6(inplace=True),  # layer
    )
    copy.deepcopy(model)(leaf()).sum().backward()  # save write


def stale_step(**flags):
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters(), **flags)
    loss = model(leaf()).sum()
    loss.backward(retain_graph=True)
    return optimizer, loss


@faulty("AGF201")
def step_between_backwards():
    optimizer, loss = stale_step()
    optimizer.step()  # write
    loss.backward()  # backward


@faulty("AGF201")
def foreach_step_that_changes_nothing():
    optimizer, loss = stale_step(foreach=True, lr=0)
    optimizer.step()  # write
    loss.backward()


@faulty("AGF201", silent=True, marks=since(2, 4))
def fused_step():
    optimizer, loss = stale_step(fused=True)
    optimizer.step()  # write
    loss.backward()


@faulty("AGF201", silent=True)
def step_of_the_users_own_optimizer():
    class Descent(torch.optim.Optimizer):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.data.sub_(0.1)

    model = mlp()
    loss = model(leaf()).sum()
    Descent(model.parameters(), {}).step()  # write
    loss.backward()


@faulty("AGF101")
def write_in_a_closure_is_not_the_steps():
    x = leaf()

    def closure():
        y = x.exp()
        y += 1  # write
        y.sum().backward()
        return y.sum()

    torch.optim.LBFGS([x]).step(closure)


@faulty("AGF202")
def graph_carried_over_a_step():
    model, total = mlp(), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(2):
        total = total + model(leaf()).sum()  # save
        total.backward(retain_graph=True)  # backward
        optimizer.step()  # write


@faulty("AGF202")
def freed_graph_carried():
    state = leaf()
    for _ in range(2):
        state = state.tanh()
        state.sum().backward()  # write


@faulty("AGF204")
def second_backward():
    y = leaf().exp()
    y.sum().backward()
    y.mean().backward()  # write


@pytest.mark.parametrize(("program", "code", "silent", "saved_output"), FAULTY)
def test_fault_is_located(program, code, silent, saved_output):
    with pytest.raises(AutogradFault) as caught, trace():
        program()
    findings, faults = caught.value.findings, caught.value.faults
    assert [finding.span.line for finding in findings] == sorted(marked(program, "write"))
    assert {(finding.rule.code, finding.severity) for finding in findings} == {(code, "error")}
    assert {"torch does not notice" in finding.message for finding in findings} == {silent}
    for role in ("save", "backward", "layer"):
        if lines := marked(program, role):
            assert {getattr(fault, role).line for fault in faults} == lines
    if saved_output is not None:
        assert {fault.traced.saved_output for fault in faults} == {saved_output}


@pytest.mark.parametrize(("program", "code", "silent", "saved_output"), FAULTY)
def test_torch_refuses_exactly_the_faults_not_called_silent(program, code, silent, saved_output):
    if silent:
        program()
    else:
        with pytest.raises(RuntimeError, match=r"in-?place|second time|single memory location"):
            program()


# Working programs


@working
def write_that_no_backward_reads():
    x = leaf()
    unused = x.exp()
    unused += 1
    x.sin().sum().backward()
    return [x.grad, unused]


@working
def recurrent_layers():
    layers = nn.ModuleList([nn.GRU(4, 4), nn.LSTM(4, 4), nn.GRUCell(4, 4), nn.LSTMCell(4, 4)])
    x = layers[1](layers[0](leaf(3, 2, 4))[0])[0]
    layers[3](layers[2](x[-1]))[0].sum().backward()
    return gradients(layers)


@working
def two_forwards_through_layers_with_state():
    layers = [nn.utils.spectral_norm(nn.Linear(4, 4)), nn.BatchNorm1d(4), nn.RReLU(), nn.Dropout(0.2)]
    model = nn.Sequential(*layers)
    first = model(leaf())
    model[1].running_mean.data.add_(1)
    (first * model(leaf())).sum().backward()
    return gradients(model)


@working
def data_write_elsewhere_in_a_flat_buffer():
    flat = torch.randn(4, 2)
    weight = flat[:, 0].data.requires_grad_()
    y = weight.sin()
    flat.data[:, 1].zero_()
    y.sum().backward()
    return [weight.grad]


@working
def data_writes_that_leave_the_gradient_right():
    conv = nn.Conv1d(1, 2, 2)
    hidden = conv(torch.randn(1, 1, 9)).relu()
    pooled = nn.functional.avg_pool1d(hidden, 2) + nn.functional.max_pool1d(hidden, 2)
    conv.weight.data.mul_(2)
    hidden.data.clamp_(max=0.1)
    pooled.sum().backward()
    return gradients(conv)


@working
def data_changed_and_restored():
    x = leaf()
    y, kept = x.sin(), x.detach().clone()
    x.data.add_(1)
    x.data.copy_(kept)
    x.data = kept
    y.sum().backward()
    return [x.grad]


@working
def storage_freed_and_filled_again():
    x = leaf()
    hidden = x + 1
    y, size = hidden.sin(), hidden.untyped_storage().nbytes()
    hidden.untyped_storage().resize_(0)
    hidden.untyped_storage().resize_(size)
    hidden.data.copy_(x.detach() + 1)
    y.sum().backward()
    return [x.grad]


@working
def own_hooks_that_compress():
    x = leaf()
    with saved_tensors_hooks(lambda t: t.detach().bfloat16(), lambda t: t.float()):
        y = x.exp()
    y += 1
    y.sum().backward()
    return [x.grad]


@working
def checkpoints_of_both_kinds_nested():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.ReLU(True), nn.Dropout(0.3))
    y = checkpoint(lambda x: checkpoint(model, x, use_reentrant=False).exp(), leaf(), use_reentrant=False)
    y += 1
    checkpoint(model, y, use_reentrant=True).sum().backward()
    return gradients(model)


@working
def gradient_penalty_under_autocast():
    model, x = mlp(), leaf()
    with torch.autocast("cpu", torch.bfloat16):
        (slope,) = torch.autograd.grad(Exp.apply(model(x)).sum(), x, create_graph=True)
    slope.pow(2).sum().backward()
    return gradients(model)[:2]


@working
def training_with_a_retained_graph():
    model = mlp()
    for optimizer in (
        torch.optim.AdamW(model.parameters(), foreach=True),
        torch.optim.LBFGS(model.parameters()),
    ):

        def closure(optimizer=optimizer):
            optimizer.zero_grad()
            loss = (model(torch.ones(2, 4)) - 1).pow(2).sum()
            loss.backward(retain_graph=True)
            return loss

        kept = [closure(), optimizer.step(), closure()] if "foreach" in optimizer.defaults else []
        kept.append(optimizer.step(closure))
    return list(model.parameters())


@working
def function_transforms():
    x = leaf()
    rows = torch.func.vmap(torch.func.grad(lambda row: row.sin().sum()))(x)
    (rows.sum() + torch.func.hessian(lambda row: row.exp().sum())(x[0]).sum()).backward()
    return [rows, x.grad]


@working
def compiled_as_one_graph():
    model = mlp()
    torch.compile(model, backend="aot_eager", fullgraph=True)(leaf()).sum().backward()
    return gradients(model)


@working(marks=since(2, 13))
def higher_order_ops():
    from torch.nn.attention.flex_attention import flex_attention

    x, query = leaf(), torch.randn(1, 1, 4, 16)
    torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,)).sum().backward()
    return [x.grad, flex_attention(query, query, query)]


@working
def sparse_complex_and_empty_tensors():
    table, z = nn.Embedding(5, 4, sparse=True), torch.randn(3, dtype=torch.cfloat, requires_grad=True)
    total = torch.sparse.mm(torch.eye(2).to_sparse(), table(torch.tensor([1, 2]))).sum()
    (total + (z.conj() * z).real.sum() + leaf(0, 2).exp().mul(2).sum()).backward()
    torch.optim.SparseAdam(table.parameters()).step()
    return [table.weight, z.grad]


@working(marks=since(2, 13))
def tensor_subclass_and_inference_mode():
    class Tagged(torch.Tensor):
        pass

    x = leaf()
    y = x.as_subclass(Tagged).exp()
    with torch.inference_mode():
        scratch = torch.ones(2)
        torch._foreach_add_([scratch], 1)
    y.data.clamp_(min=0)
    y.sum().backward()
    return [x.grad, scratch]


@working
def scripted_and_traced_modules():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(True))
    torch.jit.script(model)(torch.jit.trace(model, leaf())(leaf())).sum().backward()
    return gradients(model)


@pytest.mark.filterwarnings("ignore:flex_attention", "ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("program", WORKING)
def test_working_program_is_quiet_and_computes_the_same(program):
    torch.manual_seed(0)
    with trace() as block:
        traced = program()
    torch.manual_seed(0)
    torch.testing.assert_close(traced, program())
    assert block.findings == []


# The block itself


def test_package_is_callable_and_imports_no_torch():
    with pytest.raises(AutogradFault), autograd_fix.trace():
        result_overwritten()
    code = "import sys, autograd_fix.trace.pytest_plugin, autograd_fix.cli.run; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_message_shows_the_write_the_save_and_the_backward():
    with pytest.raises(RuntimeError, match="modified by an inplace operation") as caught, trace():
        result_overwritten()
    for text in ("AGF101", "y += 1", "`sigmoid` saved its result", "y.sum().backward()"):
        assert text in str(caught.value)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 knows only lines")
def test_columns_count_characters():
    with pytest.raises(AutogradFault) as caught, trace():
        名前 = leaf().exp()
        ("é", 名前.add_(1))[1].sum().backward()
    (span,) = (finding.span for finding in caught.value.findings)
    line = inspect.getsource(sys.modules[__name__]).split("\n")[span.line - 1]
    assert line[span.column - 1 : span.end_column - 1] == "名前.add_(1)"


def test_keep_going_collects_later_faults():
    with pytest.raises(AutogradFault, match="the gradients were right") as caught, trace(keep_going=True):
        result_overwritten()
        through_data()
        leaf_written()
    assert {finding.rule.code for finding in caught.value.findings} == {"AGF101", "AGF105", "AGF103"}


def test_other_errors_pass_through():
    with pytest.raises(RuntimeError, match="size") as caught, trace():
        torch.ones(2) + torch.ones(3)
    assert not isinstance(caught.value, AutogradFault)


def test_graph_that_outlives_the_block_is_still_checked():
    with trace(keep_going=True):
        y = leaf().exp()
    y += 1
    with pytest.raises(AutogradFault, match="out of the tracer's sight"):
        y.sum().backward()


def test_inner_block_gets_the_faults():
    with trace() as outer, pytest.raises(AutogradFault), trace() as inner:
        result_overwritten()
    assert (len(inner.findings), len(outer.findings)) == (1, 0)


def test_torch_is_left_as_it_was():
    def holds():
        engine = torch.autograd.Variable._execution_engine
        return engine, nn.Module.__init__, torch.Tensor.data, torch.compile, saved_tensors_hooks.__enter__

    before = holds()
    with trace():
        assert not set(map(id, holds())) & set(map(id, before))
    assert holds() == before
    assert torch._C._len_torch_dispatch_stack() == 0


def test_what_is_not_seen_is_noted():
    with trace() as block:
        function_transforms()
        compiled_as_one_graph()
    assert ["torch.func" in block.notes[0], "torch.compile" in block.notes[1]] == [True, True]


@pytest.mark.parametrize("run_backward", [False, True])
def test_graph_is_freed_without_the_cycle_collector(run_backward):
    gc.disable()
    try:
        with trace() as block:
            ids = torch.tensor([0, 1])
            held = weakref.ref(ids)
            y = nn.Embedding(2, 4)(ids).view(-1).relu_().exp()
            y.data.clamp_(min=0)
            if run_backward:
                y.sum().backward()
            del ids, y
            assert held() is None
            assert not block._tracer._ledger.watches
    finally:
        gc.enable()
