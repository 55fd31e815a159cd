"""Code as a row of statements, and what its syntax shows of a name. A fragment is enough.

The analysis proves faults in whole programs. A post has pieces, so nothing here is a proof.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from autograd_fix import facts
from autograd_fix.explain import nodes

TORCH = ("torch", "F", "nn")
_WITHOUT_GRAD = ("no_grad", "inference_mode")
_PLAIN_RESULTS = (
    "item", "tolist", "numpy", "size", "numel", "dim", "len", "int", "float", "str", "round", "range", "time",
    "perf_counter", "format", "join", "list", "dict", "set", "tuple", "defaultdict", "OrderedDict", "Counter",
    "deque", "state_dict",
)  # fmt: skip
_OF_CONTAINERS = ("keys", "items", "get", "update", "setdefault", "append", "extend", "pop")
_PLAIN_NODES = (
    ast.Constant, ast.JoinedStr, ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp,
)  # fmt: skip
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "mm",
}
_MAX_HOPS = 6


def name_of(node: ast.AST | None) -> str:
    """`self.memory` of `self.memory[0]`. Empty where it starts from no variable."""
    while isinstance(node, ast.Subscript):
        node = node.value
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := name_of(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def called(node: ast.AST | None) -> str:
    """The `c` of `a.b.c(...)`."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))


def receiver(call: ast.Call) -> ast.expr | None:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def is_of_torch(call: ast.Call) -> bool:
    return name_of(call.func).partition(".")[0] in TORCH


def names_in(node: ast.AST) -> set[str]:
    """The variables and attributes that it reads."""
    return {name_of(each) for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Load)} - {
        ""
    }


def is_on(call: ast.Call, keyword: str) -> bool:
    return any(each.arg == keyword and ast.unparse(each.value) != "False" for each in call.keywords)


def operator_name(operator: ast.operator) -> str:
    return _OPERATORS.get(type(operator), "")


@dataclass(frozen=True, eq=False)
class Statement:
    node: ast.stmt
    index: int
    scope: ast.AST
    loops: tuple[ast.stmt, ...]
    is_recorded: bool
    """False under `no_grad`."""

    @cached_property
    def parts(self) -> list[ast.AST]:
        """Its nodes, without the blocks under it."""
        heads = (
            each for each in ast.iter_child_nodes(self.node) if isinstance(each, ast.expr | ast.withitem)
        )
        return [part for head in heads for part in ast.walk(head)]

    @cached_property
    def calls(self) -> list[ast.Call]:
        return [each for each in self.parts if isinstance(each, ast.Call)]

    @cached_property
    def assigned(self) -> list[str]:
        stored = (each for each in self.parts if isinstance(getattr(each, "ctx", None), ast.Store))
        is_binding = isinstance(self.node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For)
        return [name_of(each) for each in stored if is_binding and isinstance(each, ast.Name | ast.Attribute)]

    @property
    def value(self) -> ast.expr | None:
        value = self.node.iter if isinstance(self.node, ast.For) else getattr(self.node, "value", None)
        return value if isinstance(value, ast.expr) else None


class Listing:
    def __init__(self, tree: ast.Module, text: str) -> None:
        self.lines = text.split("\n")
        self.statements: list[Statement] = []
        self._add(tree, tree, (), True)
        self.scopes: dict[ast.AST, list[Statement]] = defaultdict(list)
        self._bindings: dict[str, list[Statement]] = defaultdict(list)
        self._tensors: set[str] = set()
        self._containers: set[str] = set()
        for statement in self.statements:
            self.scopes[statement.scope].append(statement)
            for name in statement.assigned if not isinstance(statement.node, ast.AugAssign) else ():
                self._bindings[name].append(statement)
            for call in statement.calls:
                self._note_uses(call)

    def _add(self, parent: ast.AST, scope: ast.AST, loops: tuple[ast.stmt, ...], is_recorded: bool) -> None:
        if isinstance(parent, ast.FunctionDef | ast.AsyncFunctionDef):
            scope, loops = parent, ()
        elif isinstance(parent, ast.For | ast.While):
            loops = (*loops, parent)
        guards = [
            *getattr(parent, "decorator_list", ()),
            *(e.context_expr for e in getattr(parent, "items", ())),
        ]
        is_recorded &= not any(called(each) in _WITHOUT_GRAD for each in guards)
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.stmt):
                self.statements.append(Statement(child, len(self.statements), scope, loops, is_recorded))
            if not isinstance(child, ast.expr):
                self._add(child, scope, loops, is_recorded)

    def _note_uses(self, call: ast.Call) -> None:
        method, owner = called(call), receiver(call)
        self._containers |= {name_of(each.value) for each in call.keywords if each.arg is None}
        if is_of_torch(call) or (name_of(owner) == "self" and self.layer(call)):
            if method not in ("cat", "stack", "tensor", "Tensor") and not _allocates(call):
                self._tensors.update(name_of(each) for each in call.args[:1])
        elif method in _OF_CONTAINERS and not isinstance(owner, ast.Subscript):
            self._containers.add(name_of(owner))
        elif method == "backward" or facts.op(f"Tensor.{method}"):
            self._tensors.add(name_of(owner))

    def source(self, node: ast.stmt | ast.expr) -> str:
        """As it was written, on one line."""
        lines = [line.encode(errors="replace") for line in self.lines[node.lineno - 1 : node.end_lineno]]
        if len(lines) != 1:
            return ast.unparse(node).partition("\n")[0]
        return lines[0][node.col_offset : node.end_col_offset].decode(errors="replace")

    def bindings(self, name: str) -> list[Statement]:
        return self._bindings.get(name, [])

    def origin(self, name: str, at: Statement) -> Statement | None:
        """The assignment that gave the name its value there."""
        bindings = self.bindings(name)
        local = [each for each in bindings if each.scope is at.scope and each.index < at.index]
        if local or is_parameter(name, at):
            return local[-1] if local else None
        outer = (
            e
            for e in bindings
            if e.scope is not at.scope and ("." in name or isinstance(e.scope, ast.Module))
        )
        return next(outer, None)

    def layer(self, call: ast.Call) -> ast.Call | None:
        """The `nn.ReLU()` behind `self.act(x)`."""
        made = (each.value for each in self.bindings(name_of(call.func)))
        return next((each for each in made if isinstance(each, ast.Call)), None)

    def maker(self, value: ast.expr | None, at: Statement) -> str:
        """The op whose result the value is, or is a view of. Empty if that is out of sight."""
        for _ in range(_MAX_HOPS):
            if isinstance(value, ast.Call):
                layer = self.layer(value) or value
                last = layer.args[-1] if called(layer) == "Sequential" and layer.args else layer
                op = nodes.op_of(called(last))
                if not nodes.is_view(op) or is_of_torch(value):
                    return op
                value = receiver(value)
            elif isinstance(value, ast.BinOp):
                return operator_name(value.op)
            elif origin := self.origin(name_of(value), at):
                value, at = origin.value, origin
        return ""

    def is_container(self, name: str, at: Statement) -> bool:
        origin = self.origin(name, at)
        is_made_so = origin is not None and len(origin.assigned) == 1 and self.is_plain(origin.value, origin)
        return is_made_so or name in self._containers

    def is_plain(self, value: ast.expr | None, at: Statement, hops: int = _MAX_HOPS) -> bool:
        """Whether it is shown to be no tensor: a number, a string, a container or an array."""
        if isinstance(value, ast.BinOp):
            is_repeated_list = isinstance(value.left, ast.List)
            return is_repeated_list or all(self.is_plain(e, at, hops) for e in (value.left, value.right))
        if isinstance(value, ast.UnaryOp):
            return self.is_plain(value.operand, at, hops)
        if isinstance(value, ast.Call):
            is_cast = called(value) in ("float", "int") and receiver(value) is not None
            is_numpy = name_of(value.func).partition(".")[0] in ("np", "numpy", "math")
            return is_numpy or (called(value) in _PLAIN_RESULTS and not is_cast)
        if hops and (origin := self.origin(name_of(value), at)):
            is_whole = isinstance(value, ast.Name | ast.Attribute)
            return is_whole and self.is_plain(origin.value, origin, hops - 1)
        return isinstance(value, _PLAIN_NODES) or name_of(value).endswith(".shape")

    def is_tensor(self, value: ast.expr | None, at: Statement, hops: int = _MAX_HOPS) -> bool:
        """Whether where it comes from, or how it is used, shows a tensor."""
        if isinstance(value, ast.BinOp):
            return any(self.is_tensor(each, at, hops) for each in (value.left, value.right))
        if isinstance(value, ast.UnaryOp):
            return self.is_tensor(value.operand, at, hops)
        if isinstance(value, ast.Call):
            # Most calls in such code are of a model or a loss, but an environment's give numbers.
            return not self.is_plain(value, at) and called(value) not in ("step", "reset", "get")
        if not (name := name_of(value)):
            return False
        if name in self._tensors or name.endswith(".grad"):
            return True
        if origin := self.origin(name, at):
            return hops > 0 and self.is_tensor(origin.value, origin, hops - 1)
        return is_parameter(name, at) and getattr(at.scope, "name", "") == "forward"

    def between(self, first: Statement | None, last: Statement) -> Iterator[Statement]:
        start = first.index if first else -1
        return (each for each in self.scopes[last.scope] if start < each.index < last.index)


def is_parameter(name: str, at: Statement) -> bool:
    return isinstance(at.scope, ast.FunctionDef) and any(each.arg == name for each in at.scope.args.args)


def _allocates(call: ast.Call) -> bool:
    op = facts.op(f"torch.{called(call)}")
    return (op is not None and op.allocates) or called(call)[:1].isupper()
