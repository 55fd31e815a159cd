"""Random statements of the kinds that libraries have: other dtypes, overrides, callbacks and kept state."""

from __future__ import annotations

from collections.abc import Callable

from .blocks import MATRIX, Block, Tensor, indented
from .templates import table

KEPT = "KEPT"
"""A global list, whose contents the program returns."""
FACTORIES = table(
    """torch.randn(4); torch.where(mask, 0.5, 1.0); torch.full((4,), 0.5); torch.arange(4) / 4;
    torch.arange(4); torch.ones(4, dtype=torch.float64); torch.tensor([0.1, 0.2, 0.3, 0.4]); mask.float()"""
)
WRITES = table("@ += 1; @ *= 0.5; @.mul_(2); @[0] = 0.5; @.clamp_(min=0.1); @ /= @.detach().norm() + 1")
HAND_ON = [
    ["return @"],
    ["return @.view_as(@)"],
    ["return @ * 2"],
    ["return @.sigmoid()"],
    ["made = @ + 1", f"{KEPT}.append(made)", "return made"],
    [f"{KEPT}.append(@)", "return @ * 2"],
]


class LibraryBlock(Block):
    def statements(self) -> dict[Callable[[], None], float]:
        weights = super().statements() | {self.factory: 4, self.accumulate: 1}
        if self.indent < 2:
            weights |= {self.autocast: 2}
        if self.depth == 0:
            weights |= {
                self.override: 2,
                self.decorated: 2,
                self.callback: 3,
                self.stateful: 2,
                self.hooked: 2,
            }
        return weights

    def define(self, header: str, body: list[str]) -> None:
        self.script.definitions.append([header, *indented(body)])

    def handing_on(self, name: str) -> list[str]:
        return [line.replace("@", name) for line in self.random.choice(HAND_ON)]

    def writing(self, name: str) -> str:
        return self.random.choice(WRITES).replace("@", name)

    def bind_and_write(self, call: str, tensor: Tensor) -> None:
        result = self.bind(call, tensor, leaf=False)
        if self.chance(0.6):
            self.emit(self.writing(result.text))

    def hooked(self) -> None:
        """A model whose layer has a hook that keeps its output or its input, or returns another tensor."""
        tensor, model, hook = self.source(), self.script.name("Tapped"), self.script.name("tap")
        write = self.random.choice(["h = self.act(h)", self.writing("h"), self.writing("h")])
        constructor = ["super().__init__()", "self.fc, self.act = nn.Linear(4, 4), nn.ReLU(inplace=True)"]
        self.define(
            f"class {model}(nn.Module):",
            [
                *("def __init__(self):", *indented(constructor)),
                *("def forward(self, x):", *indented(["h = self.fc(x)", write, "return h"])),
            ],
        )
        kept = [f"{KEPT}.append(output)", f"{KEPT}.append(output.detach())", f"{KEPT}.append(output.clone())"]
        body = self.random.choice([*kept, "return inputs[0]", "return output * 2"])
        self.define(f"def {hook}(module, inputs, output):", [body])
        name = self.script.name("model")
        self.emit(f"{name} = {model}()")
        self.emit(f"{name}.{self.random.choice(['fc', 'fc', 'act'])}.register_forward_hook({hook})")
        self.bind(f"{name}({self.as_float32(tensor)})", tensor, leaf=False, float32=True)

    def factory(self) -> None:
        value = self.random.choice(FACTORIES)
        if self.chance(0.4):
            name = self.script.name("noise")
            self.define(f"def {name}(mask):", [f"return {value}"])
            value = f"{name}(mask)"
        if self.chance(0.3):
            self.cast()
        form = self.random.choice(table("@ += #; @ *= #; @ -= #; @.add_(#)"))
        self.emit(self.fill(form, self.target()).replace("#", value))

    def accumulate(self) -> None:
        tensor, name = self.source(), self.script.name("total")
        self.emit(f"{name} = {self.random.choice(table('torch.tensor(0.0); torch.zeros(()); 0.0'))}")
        self.emit(f"{name} += {tensor.text}.sum()")
        self.bind(
            f"{name} * torch.ones_like({tensor.text})", tensor, storages=self.script.storage(), leaf=False
        )
        self.emit(f"{KEPT}.append({name})")

    def autocast(self) -> None:
        tensor, matrix = self.source(), self.pick(lambda each: each.shape == MATRIX)
        if matrix is None:
            return self.compute()
        left, right = self.as_float32(tensor), self.as_float32(matrix)
        self.emit("with torch.autocast('cpu', dtype=torch.bfloat16):")
        self.indent += 1
        if self.chance(0.3):
            result = self.bind(
                f"{right} + 1", matrix, storages=self.script.storage(), float32=True, leaf=False
            )
            self.emit(f"{result.text}.addmm_({right}, {right}, alpha=0.25)")
        else:
            value = f"{left} @ {right} / 4"
            self.bind(value, tensor, storages=self.script.storage(), float32=False, leaf=False, gradient=True)
            self.random.choice([self.operator, self.method])()
        self.indent -= 1

    def override(self) -> None:
        base, child, tensor = self.script.name("Base"), self.script.name("Child"), self.target()
        self.define(f"class {base}(nn.Module):", [
            "def prepare(self, given):", "    return given * 3", "",
            "def forward(self, given):",
            *indented(["hidden = self.prepare(given)", self.writing("hidden"), "return hidden"]),
        ])  # fmt: skip
        self.define(
            f"class {child}({base}):", ["def prepare(self, given):", *indented(self.handing_on("given"))]
        )
        self.bind(f"{self.new_layer(f'{child}()')}({tensor.text})", tensor, leaf=False)

    def decorated(self) -> None:
        decorator, name, tensor = self.script.name("decorator"), self.script.name("helper"), self.target()
        wrapper = self.random.choice([
            ["return function(given)"],
            ["result = function(given)", f"{KEPT}.append(result)", "return result"],
            ["function(given)", "return given"],
            ["result = function(given)", "return result + given"],
        ])  # fmt: skip
        self.define(
            f"def {decorator}(function):", ["def wrapper(given):", *indented(wrapper), "return wrapper"]
        )
        body = [self.writing("given"), "return given"] if self.chance(0.5) else self.handing_on("given")
        self.script.definitions.append([f"@{decorator}", f"def {name}(given):", *indented(body)])
        self.bind_and_write(f"{name}({tensor.text})", tensor)

    def callback(self) -> None:
        name, runner, tensor = self.script.name("helper"), self.script.name("run"), self.target()
        body = [self.writing("given"), "return given"] if self.chance(0.5) else self.handing_on("given")
        self.define(f"def {name}(given):", body)
        steps = self.random.choice([
            ["return action(given)"],
            ["action(given)", "return given"],
            ["return {'first': action}['first'](given)"],
            ["for each in [action, action]:", "    given = each(given)", "return given"],
            ["return list(map(action, [given]))[0]"],
        ])  # fmt: skip
        self.define(f"def {runner}(action, given):", steps)
        self.bind_and_write(f"{runner}({name}, {tensor.text})", tensor)

    def stateful(self) -> None:
        name, tensor = self.script.name("Cache"), self.source()
        place, empty = self.random.choice(
            [("self.kept", "self.kept = None"), ("self.kept['last']", "self.kept = {'last': None}")]
        )
        is_fetched = self.chance(0.5)
        self.define(f"class {name}(nn.Module):", [
            "def __init__(self):", "    super().__init__()", f"    {empty}", "",
            "def fetch(self):", f"    return {place}", "",
            "def forward(self, given):",
            *indented([
                f"if {place} is None:", f"    {place} = torch.zeros_like(given)",
                f"buffer = {'self.fetch()' if is_fetched else place}",
                self.random.choice(table("buffer += given; buffer[0] = given[0]; buffer.add_(given)")),
                "return buffer + given",
            ]),
        ])  # fmt: skip
        layer = self.new_layer(f"{name}()")
        for _ in range(2):
            self.bind(f"{layer}({tensor.text})", tensor, storages=self.script.storage(), leaf=False)
