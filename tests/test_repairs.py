"""The exact text of the errors' cures, the suspects, and code that the analysis cannot follow to its end."""

import pytest
from harness.patches import IMPORTS, check_repair, check_text, sides
from harness.rewriting import rewrite
from harness.running import run

from autograd_fix.options import Options

UNSAFE = Options(unsafe_fixes=True)


def test_a_saved_tensor_is_rebound():
    check_repair("- x /= x.norm()\n+ x = x / x.norm()", "AGF101")


def test_a_write_that_an_alias_needs_stays():
    patch = """
          flat = x.view(-1)
        - z = torch.sin(x)
        + z = torch.sin(x.clone())
          x += y
          x = z + flat.view(4, 5)
    """
    check_repair(patch, "AGF101")


def test_a_loop_clones_the_slice_and_not_the_table():
    patch = """
          for i in range(1, len(x)):
        -     x[i] = torch.sin(x[i - 1])
        +     x[i] = torch.sin(x[i - 1].clone())
    """
    check_repair(patch, "AGF102")


@pytest.mark.parametrize(
    ("old", "new", "start", "stop"),
    [
        ("x.chunk(2, 1)", "x.tensor_split(2, 1)", 3, 5),
        ("x.chunk(3, dim=1)", "x.tensor_split(list(range(0, x.size(1), -(-x.size(1) // 3)))[1:], 1)", 2, 4),
        ("x.chunk(4, 1)", "x.tensor_split(list(range(0, x.size(1), -(-x.size(1) // 4)))[1:], 1)", 2, 4),
        ("torch.chunk(x, 2, dim=-1)", "x.tensor_split(2, -1)", 3, 5),
        ("x.split(3, 1)", "x.tensor_split(list(range(3, x.size(1), 3)), 1)", 3, 5),
        ("x.split([1, 3, 1], dim=1)", "x.tensor_split([1, 4], 1)", 1, 4),
        ("torch.split(x, (2, 3), 1)", "x.tensor_split([2], 1)", 2, 5),
        ("x.unbind(1)", "[x.select(1, i) for i in range(x.size(1))]", 1, 2),
    ],
)
def test_pieces_of_uneven_size_become_plain_views(old, new, start, stop):
    patch = f"""
        - pieces = {old}
        + pieces = {new}
          second = pieces[1]
          second *= 2
    """
    check_repair(
        patch, "AGF104", f"x = torch.cat([x[:, :{start}], 2 * x[:, {start}:{stop}], x[:, {stop}:]], 1)"
    )


def test_iteration_becomes_indexing():
    patch = """
        - for row in x:
        + for row in [x[i] for i in range(len(x))]:
              row *= 2
    """
    check_repair(patch, "AGF104", "x = x * 2")


DESCENT = """
def main():
    w, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    (w * b * 2).sum().backward()
{}
    return w, b
"""


@pytest.mark.parametrize(
    "patch",
    [
        """
        - w -= 0.1 * w.grad  # descend
        - b -= 0.1 * b.grad
        + with torch.no_grad():
        +     w -= 0.1 * w.grad  # descend
        +     b -= 0.1 * b.grad
        """,
        """
        - rate = 0.1; w -= rate * w.grad; b.sub_(rate * b.grad); done = True
        + rate = 0.1
        + with torch.no_grad():
        +     w -= rate * w.grad
        +     b.sub_(rate * b.grad)
        + done = True
        """,
        """
        - for p in (w, b): p -= 0.1 * p.grad
        + for p in (w, b):
        +     with torch.no_grad():
        +         p -= 0.1 * p.grad
        """,
        """
          for p in (w, b):
        -     p -= (
        -         0.1 * p.grad
        -     )
        +     with torch.no_grad():
        +         p -= (
        +             0.1 * p.grad
        +         )
        """,
    ],
    ids=["neighbours", "semicolons", "one_line_suite", "several_lines"],
)
def test_an_update_of_a_leaf_goes_under_no_grad(patch):
    before, after = (IMPORTS + DESCENT.format("    " + each.replace("\n", "\n    ")) for each in sides(patch))
    assert "leaf Variable" in run({"main.py": before}).error
    check_text(before, after)
    for leaf in run({"main.py": after}).returned:
        assert leaf.is_leaf and leaf.requires_grad and leaf.tolist() == pytest.approx([0.8] * 3)


def test_no_grad_brings_its_import():
    before, after = sides("""
        + import torch
          from torch import nn
          def main():
              layer = nn.Linear(1, 1, bias=False)
              layer.weight.sum().backward()
              old = layer.weight.item()
        -     layer.weight.sub_(layer.weight.grad)
        +     with torch.no_grad():
        +         layer.weight.sub_(layer.weight.grad)
              return old - layer.weight.item()
    """)
    check_text(before, after)
    assert run({"main.py": after}).returned == pytest.approx(1)


def test_a_forward_is_computed_again_after_the_step():
    template = """
          def main():
              net, data = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1)), torch.randn(3, 2)
              optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
              out = net(data)
              out.sum().backward(retain_graph=True)
              optimizer.step()
        {}     out = net(data)
              out.square().sum().backward()
              return [(p, p.grad) for p in net.parameters()]
    """
    check_text(*[IMPORTS + sides(template.format("+"))[0]] * 2)
    check_repair(template.format("+"), "AGF201", template.format(" "), UNSAFE)


@pytest.mark.parametrize("keywords", ["", "retain_graph=True"])
def test_a_carried_state_is_detached(keywords):
    """A retained graph fails only on the third turn: the first state needs no gradient."""
    template = """
          def main():
              cell, state = nn.RNNCell(2, 2), torch.zeros(1, 2)
              optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
              for batch in torch.randn(3, 1, 2):
                  state = cell({})
                  state.sum().backward({})
                  optimizer.step()
        {}
              return list(cell.parameters())
    """
    patch = template.format("batch, state", keywords, "+         state = state.detach()")
    if keywords:  # which is then needless
        line = "          state.sum().backward(retain_graph=True)"
        patch = patch.replace(
            f"        {line}", f"        -{line[1:]}\n        +         state.sum().backward()"
        )
    check_repair(
        patch, "AGF202", template.format("batch, torch.tensor(state.tolist())", keywords, ""), UNSAFE
    )


def test_a_freed_graph_is_retained():
    patch = """
          x = torch.tanh(x)
        - x.sum().backward()
        + x.sum().backward(retain_graph=True)
    """
    check_repair(patch, "AGF204", "x = torch.tanh(x)\ntorch.autograd.backward(x.sum(), None, True)", UNSAFE)


def suspects(code):
    """A suspect training loop gets no safe fix."""
    result = check_text(code, code)
    assert all(each.severity == "suspect" and each.fix != "safe" for each in result.findings)
    return [(each.code, code.split("\n")[each.line - 1].strip()) for each in result.findings]


AGENTS = """
def learn(state):
    actors = [nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for _ in range(2)]
    optimizer = torch.optim.SGD([each for actor in actors for each in actor.parameters()], lr=0.1)
    actions = []
    for actor in actors:
        actions.append(actor(state))
    for NAME in actors:
        torch.cat(actions).pow(2).mean().backward(retain_graph=True)
        optimizer.step()
"""


@pytest.mark.parametrize(("name", "fix"), [("actor", None), ("other", "unsafe")])
def test_a_copied_loop_does_not_take_over_a_loop_variable(name, fix):
    (finding,) = rewrite({"main.py": IMPORTS + AGENTS.replace("NAME", name)}, UNSAFE).findings
    assert (finding.code, finding.fix) == ("AGF201", fix)


CACHED = """
model, cache = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), None
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(3, 4):
    if cache is None:
        cache = model(x)
    cache.mean().backward(retain_graph=True)
    optimizer.step()
"""


def test_the_only_way_to_the_weights_is_not_detached():
    (finding,) = rewrite({"main.py": IMPORTS + CACHED}, UNSAFE).findings
    assert (finding.code, finding.fix) == ("AGF202", None)


NEURON = """
class Neuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.potential, self.leak = 0.0, nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        self.potential += x - self.potential * self.leak
        return torch.sigmoid(self.potential)
"""


def test_state_that_starts_as_a_number_is_not_cloned():
    (finding,) = rewrite({"main.py": IMPORTS + NEURON}).findings
    assert (finding.severity, finding.fix) == ("suspect", None)


PART_OF_A_LOOP = """
import torch
def train_step(generator, critic, critic_optimizer, generator_optimizer, noise):
    score = critic(generator(noise))
    score.mean().backward(retain_graph=True)
    critic_optimizer.step()
    {}
    (-score).mean().backward()
    generator_optimizer.step()
"""


def test_a_training_function_without_its_models_is_a_suspect():
    assert suspects(PART_OF_A_LOOP.format("pass")) == [("AGF201", "critic_optimizer.step()")]
    assert suspects(PART_OF_A_LOOP.format("score = critic(generator(noise))")) == []


TRAINER = """
import torch
class Trainer:
    def __init__(self):
        self.rnn, self.hidden = torch.nn.GRU(2, 2), None
        self.optimizer = torch.optim.SGD(self.rnn.parameters(), lr=0.1)
    def learn(self, batch):
        out, hidden = self.rnn(batch, self.hidden)
        self.hidden = {}
        out.sum().backward(retain_graph=True)
        self.optimizer.step()
"""


def test_a_trainer_whose_loop_is_out_of_sight_is_a_suspect():
    assert suspects(TRAINER.format("hidden")) == [("AGF202", "self.optimizer.step()")]
    assert suspects(TRAINER.format("hidden.detach()")) == []


LIGHTNING = """
import lightning
import torch
from torch import nn
class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.generator, self.critic = nn.Linear(2, 2), nn.Linear(2, 1)
    def configure_optimizers(self):
        return [torch.optim.SGD(net.parameters()) for net in (self.generator, self.critic)]
    def training_step(self, noise):
        _, critic_optimizer = self.optimizers()
        score = self.critic(self.generator(noise))
        self.manual_backward(score.mean(), retain_graph=True)
        critic_optimizer.step()
        self.manual_backward(-score.mean())
"""


def test_lightnings_manual_backward_is_a_backward():
    findings = check_text(LIGHTNING, LIGHTNING).findings
    assert [(each.code, each.severity, each.line) for each in findings] == [("AGF201", "error", 15)]


def test_a_pasted_line_is_rebound():
    check_text("features /= features.norm()\n", "features = features / features.norm()\n")


TWO_FORWARDS = """
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
model = DDP(nn.Sequential(nn.Linear(4, 4), nn.{}){})
real = model(torch.randn(8, 4))
fake = model(torch.randn(8, 4))
(real - fake).square().mean().backward()
"""


@pytest.mark.parametrize(
    ("layer", "keywords", "expected"),
    [
        ("BatchNorm1d(4)", "", [("AGF203", "fake = model(torch.randn(8, 4))")]),
        ("BatchNorm1d(4)", ", broadcast_buffers=False", []),
        ("BatchNorm1d(4)", ", forward_sync_buffers=False", []),
        ("LayerNorm(4)", "", []),
    ],
)
def test_two_forwards_through_ddp_with_buffers_are_a_suspect(layer, keywords, expected):
    assert suspects(TWO_FORWARDS.format(layer, keywords)) == expected


ENDLESS = {
    "recursion": {"main.py": "def f(x):\n    x = torch.relu(x) + 1\n    x += 1\n    return f(x) + f(x)\n"},
    "mutual_recursion": {
        "main.py": "def f(x):\n    x *= 2\n    return g(x)\ndef g(x):\n    return f(torch.neg(x))\n"
    },
    "class_that_builds_itself": {
        "main.py": """
class Tree(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.act = Tree(), Tree(), nn.ReLU(inplace=True)
    def forward(self, x):
        return self.act(self.left(x) + self.right(x))
"""
    },
    "list_that_holds_itself": {
        "main.py": "def f(x):\n    a = [torch.neg(x)]\n    a.append(a)\n    a[0] += 1\n    return a\n"
    },
    "name_imported_in_a_circle": {
        "main.py": "from other import g\ndef f(x):\n    x = g(torch.neg(x))\n    x += 1\n    return x\n",
        "other.py": "from main import g\n",
    },
    "star_imports_in_a_circle": {
        "main.py": "from other import *\ndef f(x):\n    x = g(torch.neg(x))\n    x += 1\n    return x\n",
        "other.py": "from main import *\n",
    },
    "bases_in_a_circle": {
        "main.py": """
from other import B
class A(B):
    def forward(self, x):
        x = torch.neg(super().forward(x))
        x += 1
        return x
""",
        "other.py": "from main import A\nclass B(A): ...\n",
    },
}


@pytest.mark.parametrize("files", ENDLESS.values(), ids=ENDLESS)
def test_recursion_and_cycles_end_quietly(files):
    result = rewrite({name: IMPORTS + text for name, text in files.items()})
    assert not result.places("error", "suspect")
    assert result.findings or result.declined, "the write was passed over in silence"


def test_a_fault_is_found_through_an_import_cycle():
    files = {
        "main.py": "import other\ndef head(x):\n    return torch.sigmoid(x)\n",
        "other.py": "import main\ndef loss(x):\n    y = main.head(x)\n    y += 1\n    return y.sum()\n",
    }
    result = rewrite({name: "import torch\n" + text for name, text in files.items()})
    assert result.places("suspect") == {("other.py", 5)}
