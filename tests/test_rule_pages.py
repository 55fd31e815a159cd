"""The pages under docs/rules agree with the registry, with torch and with the tool."""

import contextlib
import re
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from autograd_fix import api
from autograd_fix.explain import decoding, message, pages
from autograd_fix.options import Options
from autograd_fix.rules import Rule

DOCS = Path(__file__).parents[1] / "docs" / "rules"
WARNINGS = [rule for rule in Rule if rule.code.startswith("AGF0")]
SECTIONS = ["What it finds", "Why it matters", "Example", "When the fix is safe"]

# Where the faulty program cannot run even on copies, the same training written another way.
REFERENCES = {
    Rule.LEAF_WRITTEN: "weight = torch.full((3,), 0.8 * 0.8, requires_grad=True)",
    Rule.SHARED_VIEW_WRITTEN: """
layer = nn.Linear(4, 8)
both = layer(torch.randn(3, 4))
(0.5 * both[:, :4].sum(0) @ both[:, 4:].sum(0)).backward()
""",
    Rule.UNBATCHED_WRITE: """
weight = torch.ones(3, requires_grad=True)
(torch.randn(4, 3) * weight).sum().backward()
""",
    Rule.STALE_STEP: """
generator, critic = nn.Linear(2, 4), nn.Linear(4, 1)
noise = torch.randn(8, 2)
for sign, model in ((1, critic), (-1, generator)):
    (sign * critic(generator(noise)).mean()).backward(inputs=list(model.parameters()))
torch.optim.SGD([*generator.parameters(), *critic.parameters()], lr=0.1).step()
""",
    Rule.CARRIED_GRAPH: """
cell = nn.RNNCell(4, 4)
values = [[0.0] * 4] * 2
for batch in torch.randn(3, 2, 4):
    state = cell(batch, torch.tensor(values))
    values = state.tolist()
    cell.zero_grad()
    state.square().mean().backward()
    torch.optim.SGD(cell.parameters(), lr=0.1).step()
""",
    Rule.DDP_DOUBLE_FORWARD: """
network = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
for _ in range(2):
    network(torch.randn(8, 4)).square().mean().backward()
""",
    Rule.FREED_GRAPH: """
encoder = nn.Linear(4, 4)
features = torch.tanh(encoder(torch.randn(2, 4)))
(features + features.square()).mean().backward()
""",
}


def examples(rule):
    before, after = re.findall(r"(?m)^```python\n(.*?)```", pages.page(rule), re.DOTALL)
    return before, after


def run(source):
    """The values and gradients of the leaves that a program ends with."""
    torch.manual_seed(0)
    names = {"torch": torch, "nn": torch.nn}
    exec(source, names)
    leaves = {}
    for name, value in names.items():
        if isinstance(value, torch.nn.Module):
            leaves |= {f"{name}.{key}": parameter for key, parameter in value.named_parameters()}
        elif isinstance(value, torch.Tensor) and value.is_leaf and value.requires_grad:
            leaves[name] = value
    assert leaves
    return {name: (leaf.detach(), leaf.grad) for name, leaf in leaves.items()}


def run_on_copies(source):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        return run(source)


def assert_trains_as_reference(rule, source):
    result = run(source)
    expected = run(REFERENCES[rule]) if rule in REFERENCES else run_on_copies(examples(rule)[0])
    shared = result.keys() & expected.keys()
    assert shared
    for name in shared:
        # The critic also collects the generator's gradient, which no step uses.
        parts = 1 if name.startswith("critic") else 2
        torch.testing.assert_close(result[name][:parts], expected[name][:parts])


@pytest.fixture
def rule(request, monkeypatch):
    if request.param is not Rule.DDP_DOUBLE_FORWARD:
        yield request.param
        return
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    # As up to torch 2.11, where the broadcast of buffers counts as a write.
    monkeypatch.setattr(torch.autograd, "_unsafe_preserve_version_counter", contextlib.nullcontext)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield request.param
    dist.destroy_process_group()


every_rule = pytest.mark.parametrize("rule", list(Rule), indirect=True, ids=lambda rule: rule.slug)
pytestmark = pytest.mark.filterwarnings("ignore:`broadcast_buffers` is deprecated")


def test_pages_and_registry_agree():
    assert {path.stem for path in DOCS.glob("*.md")} == {"README", *(rule.slug for rule in Rule)}
    rows = re.findall(
        r"^\| (AGF\d+) \| (.*?) \| .*? \| (.*) \|$", (DOCS / "README.md").read_text(), re.MULTILINE
    )
    assert rows == [(rule.code, f"[{rule.slug}]({rule.slug}.md)", pages.summary(rule)) for rule in Rule]
    for rule in Rule:
        page = pages.page(rule)
        assert page == (DOCS / f"{rule.slug}.md").read_text()
        assert page.startswith(f"# {rule.slug} ({rule.code})\n")
        assert re.findall(r"^## (.*)", page, re.MULTILINE) == SECTIONS


@every_rule
def test_example_on_torch(rule):
    before, after = examples(rule)
    assert_trains_as_reference(rule, after)
    if rule in WARNINGS:
        torch.testing.assert_close(run(before), run(after), rtol=0, atol=0)
    elif rule is Rule.UNTRACKED_WRITE:
        with pytest.raises(AssertionError, match="not close"):
            torch.testing.assert_close(run(before), run(after))
    else:
        with pytest.raises(RuntimeError) as raised:
            run(before)
        assert rule in decoding.decode(message.parse(before + str(raised.value))).rules


@every_rule
def test_tool_reports_the_example_and_not_its_cure(rule):
    before, after = examples(rule)
    assert rule in {finding.rule for finding in api.check_source(before)}
    assert api.check_source(after, options=Options(minimal=True)) == ()


@pytest.mark.parametrize("rule", [r for r in Rule if r is not Rule.DDP_DOUBLE_FORWARD], ids=lambda r: r.slug)
def test_tool_cures_the_example_as_the_page_says(rule):
    before = examples(rule)[0]
    fixed = api.fix_source(before, options=Options(unsafe_fixes=rule.code.startswith("AGF2"))).source
    assert fixed == examples(rule)[1]
    assert_trains_as_reference(rule, fixed)
