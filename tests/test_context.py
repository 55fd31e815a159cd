"""A function is judged alone first. Context raises a finding, or clears it with a proof."""

import pytest
from harness.rewriting import rewrite

from autograd_fix.analysis.index import hooks
from autograd_fix.analysis.index.program import Program
from autograd_fix.options import Options
from autograd_fix.source.project import Project

HEAD = "import torch\nfrom torch import nn\n\n\n"
UNIT = "def unit(x):\n    y = x * 2\n    y /= y.norm()\n    return y\n\n\n"
WRITE = {("model.py", 7)}


def test_without_a_caller_the_missing_link_is_named():
    (finding,) = rewrite({"model.py": HEAD + UNIT}).findings
    assert (finding.line, finding.severity, finding.fix) == (7, "suspect", "safe")
    assert "This fails if the tensor carries gradient." in finding.message


def test_minimal_fixes_a_suspect():
    assert "y = y / y.norm()" in rewrite({"model.py": HEAD + UNIT}, Options(minimal=True)).files["model.py"]


def test_a_caller_with_gradient_raises_it_to_an_error():
    caller = "unit(nn.Linear(2, 2)(torch.ones(2))).sum().backward()\n"
    assert rewrite({"model.py": HEAD + UNIT + caller}).places("error") == WRITE


@pytest.mark.parametrize(
    ("caller", "proof"),
    [
        ("print(unit(torch.ones(2)))\n", "its callers pass nothing that carries gradient"),
        (
            "with torch.no_grad():\n    unit(nn.Linear(2, 2)(torch.ones(2)))\n",
            "its callers run it without gradient",
        ),
    ],
)
def test_a_proof_clears_it_and_verbose_gives_the_proof(sandbox, caller, proof):
    sandbox.write("model.py", HEAD + UNIT + caller)
    done = sandbox.run("--verbose", "--minimal", "model.py")
    assert done.returncode == 0
    assert f"model.py:7:5: cleared: {proof} (AGF101)" in done.stdout


def test_verbose_names_a_method_of_a_dataset_that_is_left_alone(sandbox):
    dataset = (
        "class Images(torch.utils.data.Dataset):\n"
        "    def __getitem__(self, index):\n"
        "        image = torch.sigmoid(self.images[index])\n"
        "        image -= 0.5\n"
        "        return image\n"
    )
    sandbox.write("images.py", "import torch\n" + dataset)
    done = sandbox.run("--verbose", "images.py")
    assert done.returncode == 0
    assert "images.py:3:5: cleared: it is in a dataset, and nothing shows a gradient" in done.stdout


LOADER = """import numpy as np
import torch


def shift(boxes):
    boxes[:, 0] += np.float32(0.5)
    return boxes


class Boxes(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return shift(self.boxes[index])
"""


@pytest.mark.parametrize(("other_caller", "is_cleared"), [("", True), ("shift(torch.ones(2, 2))\n", False)])
def test_a_helper_is_left_alone_if_only_a_dataset_calls_it(sandbox, other_caller, is_cleared):
    sandbox.write("boxes.py", LOADER + other_caller)
    done = sandbox.run("--verbose", "boxes.py")
    assert ("boxes.py:5:1: cleared: it is in a dataset" in done.stdout) is is_cleared


def test_a_backward_of_something_else_clears_nothing():
    fragment = (
        "new = student.embed(batch)\n"
        "new /= new.norm(dim=-1, keepdim=True)\n"
        "match = new @ old.T\n"
        "loss.backward()\n"
    )
    result = rewrite({"part.py": fragment}, Options(minimal=True))
    assert result.places("error", "suspect") == {("part.py", 2)}
    assert "new = new / new.norm(dim=-1, keepdim=True)" in result.files["part.py"]


LIGHTNING = """import lightning as L
import torch
from torch import nn


class Pair(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = {automatic}
        self.maker = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        self.critic = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 1))
        self.state = torch.zeros(2)

    def configure_optimizers(self):
        first, second = (torch.optim.SGD(part.parameters()) for part in (self.maker, self.critic))
        return {{"optimizer": first}}, {{"optimizer": second}}

    def {method}(self, batch, index):
{body}"""
TWO_LOSSES = """\
        for_maker, for_critic = self.optimizers()
        score = self.critic(self.maker(batch)).mean()
        self.manual_backward(score, retain_graph=True)
        for_critic.step()
        self.manual_backward(-score)
        for_maker.step()
"""
CARRIED = """\
        self.state = self.maker(batch + self.state){cut}
        return {{"loss": self.critic(self.state).mean()}}
"""


@pytest.mark.parametrize(
    ("automatic", "method", "body", "codes"),
    [
        (False, "training_step", TWO_LOSSES, ["AGF201"]),
        (True, "training_step", CARRIED.format(cut=""), ["AGF202"]),
        (True, "training_step", CARRIED.format(cut=".detach()"), []),
        (
            True,
            "validation_step",
            "        y = self.maker(batch).exp()\n        y += 1\n        return y\n",
            [],
        ),
        (
            True,
            "embed",
            "        y = self.maker(batch).exp()\n        y += 1\n        return y\n",
            ["AGF101"],
        ),
    ],
)
def test_lightning_calls_its_hooks_in_its_own_way(automatic, method, body, codes):
    result = rewrite({"model.py": LIGHTNING.format(automatic=automatic, method=method, body=body)})
    assert [each.code for each in result.findings if each.severity != "warning"] == codes


def test_a_distribution_has_saved_the_probabilities_that_it_hands_out():
    policy = (
        "def act(head, x, allowed):\n"
        "    probs = torch.distributions.Categorical(logits=head(x)).probs\n"
        "    probs[allowed == 0] = 0\n"
        "    return probs\n"
    )
    assert rewrite({"policy.py": HEAD + policy}).places("error", "suspect") == {("policy.py", 7)}


def test_an_embedding_with_max_norm_is_judged_in_a_file_with_no_other_write():
    model = (
        "class Scorer(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.table = nn.Embedding(5, 4, max_norm=1.0)\n\n"
        "    def forward(self, x, index):\n"
        "        scores = x @ self.table.weight.t()\n"
        "        return scores.sum() + self.table(index).sum()\n"
    )
    assert rewrite({"model.py": HEAD + model}).places("error", "suspect") == {("model.py", 12)}


def test_a_forward_is_not_repeated_inside_the_loop_that_uses_up_its_results():
    script = (
        "net = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1))\n"
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.1)\n"
        "losses = [net(torch.randn(3, 4)).mean() for _ in range(3)]\n"
        "while losses:\n"
        "    losses.pop().backward()\n"
        "    optimizer.step()\n"
    )
    result = rewrite({"train.py": HEAD + script}, Options(unsafe_fixes=True))
    assert result.places("error") == {("train.py", 10)}
    assert result.files["train.py"] == HEAD + script


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("output.requires_grad_(True)", True),
        ("x = inputs[0] if isinstance(inputs, tuple) else inputs\n        layer.width = x.size(-1)", True),
        ("print(output.shape, output)", True),
        ("kept.append(output)", False),
        ("x = output[0]\n        layer.last = x", False),
        ("x = output.detach()\n        kept[0] = x", False),
        ("output += 1", False),
        ("print(kept.append(output))", False),
        ("keep(output).shape", False),
        ("return output * 2", False),
    ],
)
def test_a_hook_that_only_looks_is_told_from_one_that_keeps(tmp_path, body, expected):
    hook = f"def tap(model):\n    def hook(layer, inputs, output):\n        {body}\n"
    (tmp_path / "tap.py").write_text(hook + "    model.register_forward_hook(hook)\n")
    module = Program(Project(tmp_path)).module(tmp_path / "tap.py")
    assert hooks.only_looks(module, module.tree.body[0].body[-1].value) is expected


def test_a_factory_that_only_builds_the_model_clears_nothing():
    model = (
        "class Scaled(nn.Module):\n"
        "    def __init__(self, act=torch.relu):\n"
        "        super().__init__()\n"
        "        self.act, self.fc = act, nn.Linear(2, 2)\n"
        "\n"
        "    def forward(self, x):\n"
        "        return self.act(x).mul_(self.fc.bias.detach())\n"
        "\n"
        "\n"
    )
    factory = "def build(kind):\n    return Scaled(nn.Identity() if kind else nn.Flatten())\n"
    named = rewrite({"model.py": HEAD + model}).places("error", "suspect")
    assert named == {("model.py", 11)}
    assert rewrite({"model.py": HEAD + model + factory}).places("error", "suspect") == named
