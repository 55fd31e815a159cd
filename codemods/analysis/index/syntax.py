"""Questions that the syntax tree alone can answer."""

from __future__ import annotations

import ast
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

Located = ast.stmt | ast.expr
CALLED_ON_THE_OBJECT = ("forward", "__call__", "__init__")
"""The methods that run with no mention of their name."""
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
LOOPS = (ast.For, ast.AsyncFor, ast.While)
_KERNEL_DECORATORS = frozenset({"jit", "njit", "autotune", "heuristics", "vectorize", "guvectorize"})
_BRANCHING = frozenset(
    kind
    for kind in ast.stmt.__subclasses__()
    if {"body", "cases"} & set(kind._fields) and kind not in DEFINITIONS
)
_PURE = ("len", "size", "dim", "arange", "slice")
_LEAVES = frozenset({ast.Name, ast.Constant})
_START, _END = attrgetter("lineno", "col_offset"), attrgetter("end_lineno", "end_col_offset")
METADATA = ("shape", "size", "dtype", "device", "ndim", "dim")
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or",
    ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift", ast.USub: "neg", ast.UAdd: "pos",
    ast.Invert: "invert", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq",
    ast.NotEq: "ne",
}  # fmt: skip
_SWITCH = re.compile("in_?place", re.IGNORECASE)


class Position(NamedTuple):
    """A statement in its block."""

    block: list[ast.stmt]
    place: int

    @property
    def statement(self) -> ast.stmt:
        return self.block[self.place]


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    if type(statement) not in _BRANCHING:
        return [statement.body] if isinstance(statement, DEFINITIONS) else []
    if isinstance(statement, ast.Match):
        return [case.body for case in statement.cases]
    fields = vars(statement)
    found = [fields["body"]]
    for handler in fields.get("handlers", ()):
        found.append(handler.body)
    if fields.get("orelse"):
        found.append(fields["orelse"])
    if fields.get("finalbody"):
        found.append(fields["finalbody"])
    return found


def heads(statement: ast.stmt) -> list[ast.AST]:
    """Its own parts, without the statements that it holds."""
    children = ast.iter_child_nodes(statement)
    return [node for node in children if not isinstance(node, (ast.stmt, ast.ExceptHandler, ast.match_case))]


def walk(*roots: ast.AST) -> list[ast.AST]:
    """As `ast.walk` in a third of the time, without the contexts of names."""
    found = list(roots)
    for node in found:
        for field in () if type(node) in _LEAVES else node._fields:
            child = getattr(node, field, None)
            if type(child) is list:
                found += [each for each in child if isinstance(each, ast.AST)]
            elif field != "ctx" and isinstance(child, ast.AST):
                found.append(child)
    return found


def with_parents(statement: ast.stmt) -> list[tuple[ast.AST, ast.AST]]:
    """Each node of the statement itself, and not of the blocks under it, after its parent."""
    found: list[tuple[ast.AST, ast.AST]] = [(statement, head) for head in heads(statement)]
    for _, node in found:
        if type(node) not in _LEAVES:
            found += [(node, child) for child in ast.iter_child_nodes(node)]
    return found


def spelling(node: ast.AST) -> object:
    """The name of a variable or an attribute, or the value of a constant."""
    if type(node) is ast.Name:
        return node.id
    return node.attr if type(node) is ast.Attribute else node.value if type(node) is ast.Constant else None


def own_statements(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements of one scope, in order, without those of nested functions and classes."""
    found, pending = [], body[::-1]
    while pending:
        found.append(statement := pending.pop())
        if type(statement) in _BRANCHING:
            for block in reversed(blocks(statement)):
                pending += block[::-1]
    return found


def start(node: Located) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end(node: Located) -> tuple[int, int]:
    return node.end_lineno or node.lineno, node.end_col_offset or 0


def contains(outer: Located, inner: Located) -> bool:
    return start(outer) <= start(inner) and end(inner) <= end(outer)


def positions(body: list[ast.stmt], point: tuple[int, int]) -> list[Position]:
    """The statements around a (line, byte column), outermost first."""
    found: list[Position] = []
    candidates = [body]
    while True:
        for block in candidates:
            place = bisect_right(block, point, key=_START) - 1
            if place >= 0 and point < _END(block[place]):
                break
        else:
            return found
        found.append(Position(block, place))
        candidates = blocks(block[place])


def calls_in(statement: ast.stmt) -> list[ast.Call]:
    """Those of the statement itself, and not of the blocks under it."""
    return [node for node in walk(*heads(statement)) if isinstance(node, ast.Call)]


def dotted(node: ast.expr) -> str | None:
    """`a.b.c` as text, if that is all there is to the expression."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return None


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c` or of `a.b.c(...)`."""
    if type(node) is ast.Call:
        node = node.func
    return node.attr if type(node) is ast.Attribute else node.id if type(node) is ast.Name else ""


def mentions(node: ast.AST, *words: str) -> bool:
    """Whether a name, an attribute or a string in it contains one of the words."""
    for inner in walk(node):
        text = getattr(inner, "id", None) or getattr(inner, "attr", None) or getattr(inner, "value", None)
        if isinstance(text, str) and any(word in text for word in words):
            return True
    return False


def root_name(node: ast.expr) -> str | None:
    """`a` of `a.b[0].c()`."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def loaded_names(node: ast.AST) -> set[str]:
    names = set()
    for inner in walk(node):
        if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Load):
            names.add(inner.id)
        elif isinstance(inner, ast.AugAssign) and isinstance(inner.target, ast.Name):
            names.add(inner.target.id)
    return names


def uses_value_of(node: ast.AST, place: ast.expr) -> bool:
    """Whether the code mentions that name or attribute for more than its shape, dtype or device."""
    nodes = walk(node)
    same = [each for each in nodes if type(each) is type(place) and _is_spelt_alike(each, place)]
    asked = [each for each in nodes if type(each) is ast.Attribute and each.attr in METADATA] if same else []
    return not set(walk(*asked)).issuperset(same)


def _is_spelt_alike(a: ast.AST, b: ast.AST) -> bool:
    if isinstance(a, ast.Name) and isinstance(b, ast.Name):
        return a.id == b.id
    return getattr(a, "attr", None) == getattr(b, "attr", None) and ast.unparse(a) == ast.unparse(b)


def stored_names(node: ast.AST) -> set[str]:
    if type(node) is ast.Name:
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    return {n.id for n in walk(node) if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}


def is_repeatable(node: ast.expr, pure: tuple[str, ...] = ()) -> bool:
    """Whether evaluating it twice, or a little later, gives the same thing and has no effect.

    `pure` names further calls of which that holds.
    """
    for inner in walk(node):
        if isinstance(inner, (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)):
            return False
        if isinstance(inner, ast.Call) and last_name(inner) not in (*_PURE, *pure):
            return False
    return True


@lru_cache(maxsize=4096)
def is_switch_name(name: str) -> bool:
    return _SWITCH.search(name) is not None


def is_true(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is True


def parameters(arguments: ast.arguments) -> list[tuple[ast.arg, ast.expr | None]]:
    """The named parameters, each with its default."""
    positional = arguments.posonlyargs + arguments.args
    defaults: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    defaults += arguments.defaults
    return list(zip(positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True))


def decorators(node: ast.AST) -> list[str]:
    listed = getattr(node, "decorator_list", None)
    return list(map(last_name, listed)) if listed else []


def is_property(node: ast.AST) -> bool:
    return any(name.endswith("property") for name in decorators(node))


def brief(node: ast.AST, limit: int = 48) -> str:
    """The code, short enough to quote in a message."""
    text = ast.unparse(node)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def is_kernel(node: ast.AST) -> bool:
    """Triton and Numba compile the body, where `+=` is not torch's."""
    return not _KERNEL_DECORATORS.isdisjoint(decorators(node))


def is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or (
        isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes))
    )


def targets(statement: ast.Assign | ast.AugAssign | ast.AnnAssign) -> Iterator[ast.expr]:
    """The names, attributes and items that it assigns to."""
    pending = list(statement.targets) if isinstance(statement, ast.Assign) else [statement.target]
    for target in pending:
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        else:
            yield target


def looks_like_mask(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Invert)
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.BitAnd, ast.BitOr)):
        return looks_like_mask(node.left) or looks_like_mask(node.right)
    if isinstance(node, (ast.Name, ast.Attribute)):
        return last_name(node).lower().rstrip("s").endswith("mask")
    return isinstance(node, ast.Compare)


def sets_grad(code: ast.AST, before: bool) -> bool:
    """Whether gradients are recorded inside a `with` block or a decorated function."""
    items: list[ast.withitem] = getattr(code, "items", [])
    managers: list[ast.expr] = [item.context_expr for item in items] or getattr(code, "decorator_list", [])
    for manager in managers:
        is_off = any(spelling(each) is False for each in getattr(manager, "args", ()))
        if last_name(manager) in ("no_grad", "inference_mode"):
            before = is_off
        elif last_name(manager) in ("enable_grad", "set_grad_enabled"):
            before = not is_off
    return before


def turns_grad_off(statement: ast.AST) -> bool:
    """A `with` block or a function under `no_grad` or `inference_mode`."""
    return not sets_grad(statement, True)
