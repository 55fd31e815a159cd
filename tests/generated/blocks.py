"""Random statements over 4x4 matrices and rows of 4, valid in shape and dtype by construction.

Nothing here avoids autograd's faults: whether a program works is for torch to say.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from random import Random

from .templates import (
    CASTS,
    FUNCTIONS,
    LAYERS,
    METHODS,
    ROWS,
    SAME_STORAGE,
    SAVES,
    SAVES_NOTHING,
    TRANSPOSES,
    UNTRACKED,
    table,
)

MATRIX, ROW = "4, 4", "4"


@dataclass
class Tensor:
    """An expression for a tensor. `storages` is what it may share, to keep operands from overlapping."""

    text: str
    shape: str
    storages: set[int]
    float32: bool = True
    gradient: bool = True
    leaf: bool = False
    read: bool = False


@dataclass
class Script:
    """What the blocks of one program share."""

    random: Random
    definitions: list[list[str]] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=count)

    def name(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def storage(self) -> set[int]:
        return {next(self.numbers)}


class Block:
    """The body of one function. `mask` and `ids` are in scope wherever a statement uses them."""

    def __init__(self, script: Script, tensors: list[Tensor], flags: list[str], depth: int = 0) -> None:
        self.script, self.random, self.tensors = script, script.random, tensors
        self.flags, self.depth = flags, depth
        self.lines: list[str] = []
        self.layers: dict[str, str] = {}
        self.layer_prefix = ""
        self.closures: list[tuple[str, Tensor | None]] = []
        self.index: str | None = None
        self.indent = 0
        self.mixed = False

    def statements(self) -> dict[Callable[[], None], float]:
        """What may come next, and how often."""
        weights: dict[Callable[[], None], float] = {
            self.compute: 20, self.view: 9, self.store: 5, self.cast: 2.5, self.rebind: 4, self.constant: 2,
            self.operator: 11, self.item: 8, self.method: 8, self.function: 4, self.out: 1.5,
            self.untracked: 1.5, self.without_grad: 2, self.write_integers: 0.7, self.layer: 6,
        }  # fmt: skip
        if self.indent < 2:
            weights |= {self.branch: 5, self.loop: 4, self.closure: 2}
        if self.depth < 2:
            weights |= {self.helper: 5, self.module: 3 if self.depth == 0 else 0}
        return weights | ({self.call_closure: 12} if self.closures else {})

    def grow(self, statements: int) -> None:
        for _ in range(statements):
            choices = self.statements()
            self.random.choices(list(choices), list(choices.values()))[0]()

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def emit(self, line: str) -> None:
        self.lines.append("    " * self.indent + line)

    @contextmanager
    def nested(self, header: str) -> Iterator[None]:
        self.emit(header)
        tensors, closures, index = len(self.tensors), len(self.closures), self.index
        self.indent += 1
        yield
        self.indent -= 1
        del self.tensors[tensors:], self.closures[closures:]
        self.index = index

    def pick(self, wanted: Callable[[Tensor], bool] = lambda _: True) -> Tensor | None:
        """Recent tensors are likelier, as in real code."""
        found = [each for each in self.tensors if wanted(each)]
        weights = [(place + 1) ** 2 for place in range(len(found))]
        return self.random.choices(found, weights)[0] if found else None

    def source(self) -> Tensor:
        tensor = self.pick()
        assert tensor
        tensor.read = True
        return tensor

    def target(self) -> Tensor:
        tensor = self.pick(lambda each: not each.leaf or self.chance(0.05)) or self.source()
        tensor.read = False
        return tensor

    def operand(self, tensor: Tensor) -> str:
        """Torch leaves a write undefined if its operand overlaps it in part, so such a one is computed."""
        other = self.pick(lambda each: each.shape in (tensor.shape, ROW)) or tensor
        other.read |= other is not tensor
        tensor.gradient |= other.gradient
        self.mixed = self.mixed or not other.float32
        overlaps = other.storages & tensor.storages and (other is not tensor or self.chance(0.8))
        if overlaps or self.chance(0.25):
            return self.random.choice(table("@.sigmoid(); @ * 2; @.cos(); @.mean(); @ + 1")).replace(
                "@", other.text
            )
        return other.text

    def fill(self, template: str, tensor: Tensor) -> str:
        """Afterwards `mixed` says whether an operand had another dtype than float32."""
        self.mixed = False
        while "$" in template:
            template = template.replace("$", self.operand(tensor), 1)
        return template.replace("?", self.random.choice(["mask", "@ > 0.4"])).replace("@", tensor.text)

    def bind(self, value: str, like: Tensor, **changes: object) -> Tensor:
        tensor = replace(like, text=self.script.name("t"), read=False, **changes)
        self.emit(f"{tensor.text} = {value}")
        self.tensors.append(tensor)
        return tensor

    def computed(self, tensor: Tensor) -> tuple[str, Tensor]:
        result = replace(tensor, leaf=False)
        value = self.fill(self.random.choice(SAVES if self.chance(0.5) else SAVES_NOTHING), result)
        return value, replace(
            result, storages=self.script.storage(), float32=tensor.float32 and not self.mixed
        )

    def as_float32(self, tensor: Tensor) -> str:
        return tensor.text if tensor.float32 else f"{tensor.text}.float()"

    def keep(self, call: str, tensor: Tensor, dropped: float) -> None:
        """A call that may return its argument: drop the result, rebind it, or give it a new name."""
        if self.chance(dropped):
            self.emit(call)
        elif tensor.text.isidentifier() and self.chance(0.5):
            self.emit(f"{tensor.text} = {call}")
        else:
            self.bind(call, tensor, leaf=False)

    def compute(self) -> None:
        tensor = self.source()
        matrix = self.pick(lambda each: each.shape == MATRIX)
        if matrix and self.chance(0.12):
            value = f"{self.as_float32(tensor)} @ {self.as_float32(matrix)} / 4"
            self.bind(value, tensor, storages=self.script.storage(), float32=True, leaf=False, gradient=True)
        else:
            self.bind(*self.computed(tensor))

    def constant(self) -> None:
        shape = self.random.choice([MATRIX, ROW])
        value = self.random.choice(table("torch.zeros(@); torch.ones(@); torch.rand(@)")).replace("@", shape)
        self.bind(value, Tensor("", shape, self.script.storage(), gradient=False))

    def view(self) -> None:
        tensor = self.source()
        tensor.read = self.chance(0.4)
        if tensor.shape == MATRIX and self.chance(0.45):
            self.bind(self.fill(self.random.choice(ROWS), tensor), tensor, shape=ROW)
        elif tensor.shape == ROW and self.chance(0.1):
            self.bind(f"{tensor.text}.expand(4, 4)", tensor, shape=MATRIX, leaf=True)
        else:
            forms = TRANSPOSES if tensor.shape == MATRIX and self.chance(0.3) else SAME_STORAGE
            self.bind(self.fill(self.random.choice(forms), tensor), tensor)

    def cast(self) -> None:
        tensor = self.source()
        self.bind(self.fill(self.random.choice(CASTS), tensor), tensor, float32=False, leaf=False)

    def store(self) -> None:
        tensor, name = self.source(), self.script.name("box")
        lines, place = self.random.choice([
            (["# = [@]"], "#[0]"), (["# = []", "#.append(@)"], "#[-1]"), (["# = {'a': @}"], "#['a']"),
            (["# = {}", "#['a'] = @"], "#['a']"), (["# = SimpleNamespace(value=@)"], "#.value"),
            (["# = Holder()", "#.value = @"], "#.value"), (["# = [@ * 2, @]"], "#[1]"),
        ])  # fmt: skip
        for line in lines:
            self.emit(line.replace("#", name).replace("@", tensor.text))
        self.tensors.append(replace(tensor, text=place.replace("#", name), read=False))

    def rebind(self) -> None:
        tensor = self.target()
        other = self.pick(lambda each: each.shape == tensor.shape) or tensor
        value, result = (other.text, other) if self.chance(0.3) else self.computed(other)
        self.emit(
            f"{tensor.text} = {value if result.float32 or not tensor.float32 else f'({value}).float()'}"
        )
        tensor.storages |= result.storages
        result.storages |= tensor.storages
        tensor.gradient |= result.gradient

    def operator(self) -> None:
        forms = table("@ += $; @ += $; @ -= $; @ *= $; @ *= 0.5; @ += 1; @ /= 2; @ **= 2; @ /= @.norm() + 1")
        self.emit(self.fill(self.random.choice([*forms, "@ /= ($).abs() + 1", "@ *= $ - 1"]), self.target()))

    def item(self) -> None:
        tensor = self.target()
        forms = table(
            """@[0] = 0.5; @[?] = 0.0; @[mask] = @[mask] * 2; @[mask] = @[mask].tanh(); @[1] += 1; @[:2] *= 2;
            @[1] = @[0].sin(); @[..., 0] *= @[..., 1]; @[:] = $; @[2:] = @[:2] + 1; @[ids[:2]] = 0.25;
            @[0] = ($).mean(); @[-1] -= ($).sum(); @[0].mul_(2)"""
        )
        if self.index and self.chance(0.7):
            forms = table("@[#] = @[# - 1].tanh(); @[#] = @[# - 1] * ($).mean(); @[#] += @[# - 1]; @[#] = #")
        self.emit(self.fill(self.random.choice(forms).replace("#", self.index or ""), tensor))

    def method(self) -> None:
        tensor = self.target()
        chain = ".".join(self.random.choices(METHODS, k=self.random.choice([1, 1, 1, 2, 3])))
        if self.chance(0.15):
            result = replace(tensor, leaf=False)
            head = self.random.choice(table("(@ + 1); @.sigmoid(); @.clone(); @.sin()"))
            self.bind(self.fill(f"{head}.{chain}", result), result, storages=self.script.storage())
        else:
            self.keep(self.fill(f"@.{chain}", tensor), tensor, dropped=0.6)

    def function(self) -> None:
        tensor = self.target()
        self.keep(self.fill(self.random.choice(FUNCTIONS), tensor), tensor, dropped=0.3)

    def out(self) -> None:
        tensor = self.pick(lambda each: not each.gradient and not each.leaf)
        form = self.random.choice(
            table("torch.add(@, 1, out=@); torch.mul(@, @, out=@); torch.tanh(@, out=@)")
        )
        if tensor:
            self.keep(self.fill(form, tensor), tensor, dropped=0.7)
        else:
            with self.nested("with torch.no_grad():"):
                self.emit(self.fill(form, self.target()))

    def untracked(self) -> None:
        self.emit(self.fill(self.random.choice(UNTRACKED), self.source()))

    def without_grad(self) -> None:
        header = self.random.choice(["with torch.no_grad():"] * 3 + ["with torch.set_grad_enabled(False):"])
        with self.nested(header):
            forms = table("@ -= 0.1 * $; @.mul_(0.5); @[0] = 1.0; @.clamp_(-0.5, 0.5); @.copy_($)")
            self.emit(self.fill(self.random.choice(forms), self.source()))

    def write_integers(self) -> None:
        self.emit(
            self.random.choice(table("mask[0] = False; mask.logical_not_(); ids[0] = 1; ids.clamp_(max=2)"))
        )

    def new_layer(self, value: str) -> str:
        name = self.layer_prefix + self.script.name("layer")
        self.layers[name] = value
        return name

    def layer(self) -> None:
        tensor = self.target()
        plain = [name for name, value in self.layers.items() if value.startswith("nn.")]
        if plain and self.chance(0.3):
            name = self.random.choice(plain)
        elif self.chance(0.35):
            parts = self.random.choices(LAYERS, k=self.random.randint(2, 3))
            name = self.new_layer(f"nn.Sequential({', '.join(parts)})")
        else:
            name = self.new_layer(self.random.choice(LAYERS))
        if tensor.float32:
            self.keep(f"{name}({tensor.text})", tensor, dropped=0.1)
        else:
            self.bind(f"{name}({tensor.text}.float())", tensor, float32=True, leaf=False)

    def suite(self) -> None:
        """Names made inside end with the suite, so its last statement acts on an outer tensor."""
        outer = len(self.tensors)
        self.grow(self.random.randint(0, 2))
        if len(self.tensors) > outer:
            inner = self.tensors[-1]
            fitting = [each for each in self.tensors[:outer] if each.shape == inner.shape]
            if fitting:
                tensor = fitting[-1]
                self.emit(f"{tensor.text} = {tensor.text} + {self.as_float32(inner)}")
                tensor.read = False
                return
        self.random.choice([self.operator, self.item, self.method, self.rebind])()

    def branch(self) -> None:
        if self.index and self.chance(0.3):
            test = f"{self.index} % 2"
        elif self.flags:
            test = self.flags.pop() if self.chance(0.9) else self.flags[-1]
        else:
            return self.compute()
        with self.nested(f"if {test}:"):
            self.suite()
        if self.chance(0.5):
            with self.nested("else:"):
                self.suite()

    def loop(self) -> None:
        tensor, name = self.target(), self.script.name("i")
        if self.chance(0.15):
            other = self.pick(lambda each: each.shape == tensor.shape) or tensor
            rows = tensor.shape == MATRIX and self.chance(0.4)
            with self.nested(f"for {name} in {tensor.text if rows else f'[{tensor.text}, {other.text}]'}:"):
                storages, float32 = tensor.storages | other.storages, tensor.float32 and other.float32
                self.tensors.append(Tensor(name, ROW if rows else tensor.shape, storages, float32))
                self.suite()
        else:
            with self.nested(f"for {name} in {self.random.choice(['range(1, 4)', 'range(3)'])}:"):
                self.index = name
                self.suite()

    def closure(self) -> None:
        tensor, name = self.target(), self.script.name("inner")
        if self.chance(0.5):
            self.emit(f"{name} = lambda: {tensor.text}{self.random.choice(['', ' * 2', '.sin()'])}")
            self.closures.append((name, tensor))
            return
        with self.nested(f"def {name}():"):
            form = self.random.choice(table("@.mul_(2); @[0] = 0.5; @ += 1; @.tanh_()"))
            if "+=" in form and tensor.text.isidentifier():
                self.emit(f"nonlocal {tensor.text}")
            self.emit(self.fill(form, tensor))
        self.closures.append((name, None))

    def call_closure(self) -> None:
        name, result = self.random.choice(self.closures)
        if result:
            self.bind(f"{name}()", result, leaf=False)
        else:
            self.emit(f"{name}()")

    def callee(self, prefix: str) -> tuple[Block, list[Tensor], str, str]:
        """A function's body, the arguments for it, and the text of its parameters and of a call's."""
        arguments = [self.target()] + ([self.source()] if self.chance(0.4) else [])
        parameters = [replace(each, text=self.script.name("arg")) for each in arguments]
        flags = [self.flags.pop()] if self.flags and self.chance(0.3) else []
        body = type(self)(self.script, parameters[::-1], list(flags), self.depth + 1)
        body.layer_prefix = prefix
        body.grow(self.random.randint(1, 3))
        extra = flags + [name for name in ("mask", "ids") if any(name in line for line in body.lines)]
        declared, passed = (
            ", ".join([each.text for each in side] + extra) for side in (parameters, arguments)
        )
        return body, arguments, declared, passed

    def call(self, call: str, body: Block, arguments: list[Tensor]) -> None:
        if self.chance(0.2):
            self.emit(call)
            return
        result = body.source()
        body.emit(f"return {result.text}")
        first = arguments[0]
        if (result.shape, result.float32) == (first.shape, first.float32) and self.chance(0.4):
            self.emit(f"{first.text} = {call}")
            first.storages |= result.storages
        else:
            self.bind(call, result)

    def helper(self) -> None:
        name = self.script.name("helper")
        body, arguments, declared, passed = self.callee("")
        self.call(f"{name}({passed})", body, arguments)
        if self.chance(0.2):
            self.emit(f"{name}({passed.replace(arguments[0].text, f'{arguments[0].text} * 2', 1)})")
        self.script.definitions.append([f"def {name}({declared}):", *indented(body.setup() + body.lines)])

    def module(self) -> None:
        name = self.script.name("Net")
        body, arguments, declared, passed = self.callee("self.")
        state = []
        if self.chance(0.3):
            state = ["self.register_buffer('running', torch.ones(4))"]
            tensor = body.source()
            steps = [
                lambda: body.bind(f"{tensor.text} * self.running", tensor, leaf=False),
                lambda: body.emit(f"self.running += {tensor.text}.detach().mean()"),
            ]
            for step in self.random.sample(steps, 2):
                step()
        self.call(f"{self.new_layer(f'{name}()')}({passed})", body, arguments)
        self.script.definitions.append([
            f"class {name}(nn.Module):",
            "    def __init__(self):",
            *indented(["super().__init__()", *state, *body.setup()], 2),
            "",
            f"    def forward(self, {declared}):",
            *indented(body.lines, 2),
        ])  # fmt: skip

    def setup(self) -> list[str]:
        return [f"{name} = {value}" for name, value in self.layers.items()]


def indented(lines: list[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]
