"""At a limit of the analysis, nothing is lost, nothing is invented, and the report says so."""

import json

from harness.rewriting import rewrite

HEAD = "import torch\nfrom torch import nn\n\n\n"
FAULT = "    y = torch.sigmoid(nn.Linear(2, 2)(x))\n    y += 1\n    y.sum().backward()\n"
LONG_CHAIN = "    z = x + 1\n    return z" + ".mul_(2)" * 1500 + "\n"


def test_a_fault_that_was_proved_outlasts_the_budget(sandbox):
    sandbox.write("model.py", f"{HEAD}def run(x):\n{FAULT}{LONG_CHAIN}")
    found = json.loads(sandbox.run("--output-format", "json", "model.py").stdout)
    assert [(each["line"], each["severity"]) for each in found] == [(7, "error")]


def test_a_function_that_was_not_finished_is_counted_and_named(sandbox):
    sandbox.write("model.py", f"{HEAD}def run(x):\n{LONG_CHAIN}")
    assert "Could not follow 1 function to the end; --verbose names them." in sandbox.run("model.py").stdout
    lines = sandbox.run("--verbose", "model.py").stdout.splitlines()
    assert any(line.startswith("model.py:5:1: unfinished") and line.endswith("(run)") for line in lines)


def test_nothing_is_rewritten_in_a_function_that_was_not_finished():
    files = {"model.py": f"{HEAD}def run(x):\n{LONG_CHAIN}"}
    assert rewrite(files).files == files


def test_a_list_that_doubles_sixty_times_is_followed():
    doubling = "    parts = [x]\n" + "    parts = parts + parts\n" * 60
    result = rewrite({"model.py": f"{HEAD}def run(x):\n{doubling}    x = torch.stack(parts)\n{FAULT}"})
    assert result.places("error") == {("model.py", 69)}


def test_a_method_is_judged_alone_when_its_object_is_too_large_to_build():
    parts = "".join(
        f"        self.sizes = [size + {n} for size in self.sizes if config.wide_{n}]\n" for n in range(40)
    )
    model = (
        "class Net(nn.Module):\n"
        "    def forward(self, x):\n"
        "        y = self.linear(x).sigmoid()\n"
        "        y += 1\n"
        "        return y\n\n"
        "    def __init__(self, config):\n"
        "        super().__init__()\n"
        "        self.sizes = list(range(4))\n"
        f"{parts}        self.linear = nn.Linear(2, 2)\n"
        f"        self.table = torch.ones(2){'.mul(2)' * 3000}\n"
    )
    assert rewrite({"model.py": HEAD + model}).places("suspect") == {("model.py", 8)}


SCALE = "def scale(x):\n    x *= torch.tensor(2.0)\n    return x.sum()\n\n\n"
COSTLY = "def costly(y):\n" + "    y = torch.tanh(y) + torch.zeros(3)\n" * 200 + "    return y\n\n\n"
READS_AFTER_SCALE = "    h = torch.sin(w)\n    return scale(h) + h\n"


def test_a_write_to_an_argument_stays_if_the_budget_ends_before_a_call():
    caller = f"def run(w):\n    a = costly(w)\n    a += w\n{READS_AFTER_SCALE}"
    assert "x *= " in rewrite({"model.py": HEAD + SCALE + COSTLY + caller}).files["model.py"]


def test_a_write_to_an_argument_stays_if_a_call_after_the_training_needs_it():
    training = "    for _ in range(10):\n        scale(w * 3).backward()\n        optimizer.step()\n"
    files = {"model.py": f"{HEAD}{SCALE}def run(w, optimizer):\n{training}{READS_AFTER_SCALE}"}
    assert rewrite(files).files == files


def test_a_write_to_each_item_stays_if_the_budget_ends_before_the_last():
    body = "        part *= w\n" + "        total = total + part.sin().cos().exp()\n" * 80
    start = "    parts = [w + 1, w + 2, w + 3, w + 4]\n    last, total = parts[3], 0\n"
    loop = f"    for part in [each for each in parts]:\n{body}"
    files = {"model.py": f"{HEAD}def run(w: torch.Tensor):\n{start}{loop}    return total + last\n"}
    assert "part *= w" in rewrite(files).files["model.py"]


def test_a_write_to_an_argument_stays_if_the_budget_ends_before_the_iteration_that_calls_it():
    start = "    total, h = scale(w * 2), w + 1\n"
    call = "        if k == 3:\n            total = total + scale(h)\n"
    loop = f"    for k in range(4):\n{call}" + "        total = total + w.sin().cos().exp()\n" * 80
    files = {"model.py": f"{HEAD}{SCALE}def run(w: torch.Tensor):\n{start}{loop}    return total + h\n"}
    assert rewrite(files).files == files


def test_a_flag_stays_if_code_that_reaches_for_its_layer_is_too_costly_to_follow():
    model = (
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.linear, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)\n\n"
        "    def forward(self, x):\n"
        "        z = self.act(self.linear(x))\n"
    )
    model += "        z = torch.tanh(z) + torch.zeros(3)\n" * 700 + "        return z\n\n\n"
    caller = "def run():\n    net, x = Net(), torch.randn(3)\n    net.act(x)\n    return x\n"
    files = {"model.py": HEAD + model + caller}
    assert rewrite(files).files == files


BLOCK = (
    "class Block(nn.Module):\n"
    "    def forward(self, x):\n"
    "        x *= torch.tensor(2.0)\n"
    "        return x.sum()\n\n\n"
)


def test_a_layer_keeps_its_write_if_the_budget_ends_before_the_helper_that_calls_it():
    model = (
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.block = Block()\n\n"
        "    def forward(self, w):\n"
        "        a = costly(w)\n"
        "        a += w\n"
        "        return head(self.block, torch.sin(a))\n\n\n"
        "def head(layer, h):\n"
        "    return layer(h) + h\n"
    )
    assert "x *= " in rewrite({"model.py": HEAD + BLOCK + COSTLY + model}).files["model.py"]


def test_a_layer_keeps_its_write_if_what_evaluates_it_after_the_training_needs_it():
    script = (
        "def evaluate(layer, h):\n"
        "    return layer(h) + h\n\n\n"
        "def run(w, optimizer):\n"
        "    block = Block()\n"
        "    for _ in range(10):\n"
        "        block(w * 3).backward()\n"
        "        optimizer.step()\n"
        "    return evaluate(block, torch.sin(w))\n"
    )
    files = {"model.py": HEAD + BLOCK + script}
    assert rewrite(files).files == files


def test_a_step_that_is_too_costly_to_repeat_carries_no_graph():
    filling = "".join(f"        self.seen_{n} = self.out.detach().sin().cos()\n" for n in range(700))
    trainer = (
        "class Trainer:\n"
        "    def __init__(self):\n"
        "        self.net = nn.Linear(2, 2)\n"
        "        self.optimizer = torch.optim.SGD(self.net.parameters(), lr=0.1)\n\n"
        "    def infer(self, x):\n"
        "        self.out = self.net(x).tanh()\n\n"
        f"    def note(self):\n{filling}\n"
        "    def update(self, x):\n"
        "        self.infer(x)\n"
        "        self.out.sum().backward()\n"
        "        self.optimizer.step()\n"
        "        self.note()\n"
    )
    assert rewrite({"model.py": HEAD + trainer}).places("error", "suspect") == set()


def test_a_name_in_a_comment_is_no_caller():
    halve = "def halve(x):\n    x /= 2\n    return torch.relu(x)\n\n\n"
    others = "".join(f"def other_{n}(x):\n    return x + {n}  # halve(x) first\n\n\n" for n in range(40))
    assert "x = x / 2" in rewrite({"model.py": HEAD + halve + others}).files["model.py"]


def test_a_method_is_judged_alone_when_the_budget_hides_what_its_layer_saves():
    model = (
        f"{COSTLY}class Block(nn.Module):\n"
        "    def forward(self, x):\n"
        "        return costly(costly(x)) * x\n\n\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.linear, self.block = nn.Linear(2, 2), Block()\n\n"
        "    def forward(self, x):\n"
        "        skip = self.linear(x)\n"
        "        y = self.block(skip)\n"
        "        skip += 1\n"
        "        return y + skip\n"
    )
    line = (HEAD + model).splitlines().index("        skip += 1") + 1
    assert rewrite({"model.py": HEAD + model}).places("error", "suspect") == {("model.py", line)}


def test_an_attribute_that_the_constructor_has_settled_carries_no_graph():
    tests = "".join(
        f"        if hasattr(self, 'part_{n}'):\n            self.kept_{n} = self.net(x)\n" for n in range(8)
    )
    uses = "".join(
        f"        if hasattr(self, 'part_{n}'):\n            loss = loss + self.kept_{n}.sum()\n"
        for n in range(8)
    )
    parts = "".join(
        f"        if options.part_{n}:\n            self.part_{n} = nn.L1Loss()\n" for n in range(8)
    )
    trainer = (
        "class Trainer:\n"
        "    def __init__(self, options):\n"
        f"        self.net = nn.Linear(2, 2)\n{parts}\n"
        f"    def step(self, x):\n{tests}        loss = self.net(x).sum()\n{uses}        loss.backward()\n"
    )
    assert not rewrite({"model.py": HEAD + trainer}).findings
