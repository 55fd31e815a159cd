"""Which of a function's variables are numbers or containers by their syntax alone, and so no tensors."""

from __future__ import annotations

import ast

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax

_DISPLAYS = (ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.JoinedStr)
_CONTAINERS = (
    "list",
    "dict",
    "set",
    "tuple",
    "str",
    "sorted",
    "OrderedDict",
    "defaultdict",
    "deque",
    "Counter",
)
_NUMBERS = ("int", "float", "bool", "len", "round", "item", "numel", "dim", "time")
_OF_TEXT = ("replace", "format", "join", "lower", "upper", "strip", "removeprefix", "removesuffix", "str")
_UNKNOWN, _TEXT = ast.Constant(...), ast.Constant("")


class PlainLocals:
    def __init__(self, function: ast.FunctionDef | ast.AsyncFunctionDef | None) -> None:
        self._values: dict[str, list[ast.expr]] = {}
        self._operands: dict[str, list[ast.expr]] = {}
        if function is None:
            return
        for parameter, _ in syntax.parameters(function.args):
            self._bind(parameter.arg, _of_type(parameter.annotation))
        for extra in filter(None, (function.args.vararg, function.args.kwarg)):
            self._bind(extra.arg, ast.Dict([], []))
        for statement in syntax.own_statements(function.body):
            self._note(statement)

    def is_plain(self, node: ast.expr) -> bool:
        return self.is_container(node) or self._is_number(node, frozenset())

    def is_container(self, node: ast.expr, seen: frozenset[str] = frozenset()) -> bool:
        if isinstance(node, ast.Name):
            values = self._values.get(node.id, [_UNKNOWN])
            return node.id in seen or (
                len(seen) < limits.PLAIN_NAMES
                and all(_is_none(v) or self.is_container(v, seen | {node.id}) for v in values)
            )
        if isinstance(node, ast.IfExp):
            return all(_is_none(arm) or self.is_container(arm, seen) for arm in (node.body, node.orelse))
        if isinstance(node, ast.BinOp):
            return isinstance(node.op, (ast.Add, ast.Mult)) and isinstance(node.left, _DISPLAYS)
        is_call = isinstance(node, ast.Call) and syntax.last_name(node) in _CONTAINERS
        return is_call or isinstance(node, _DISPLAYS) or syntax.is_text(node)

    def is_key(self, node: ast.expr) -> bool:
        """Whether it is a string or a dict's key, which indexes no tensor."""
        values = self._values.get(node.id, [_UNKNOWN]) if isinstance(node, ast.Name) else [node]
        return all(map(_is_text, values))

    def _is_number(self, node: ast.expr, seen: frozenset[str]) -> bool:
        if isinstance(node, ast.Name):
            values = [*self._values.get(node.id, [_UNKNOWN]), *self._operands.get(node.id, ())]
            return node.id in seen or (
                len(seen) < limits.PLAIN_NAMES and all(self._is_number(v, seen | {node.id}) for v in values)
            )
        if isinstance(node, ast.BinOp):
            return self._is_number(node.left, seen) and self._is_number(node.right, seen)
        if isinstance(node, ast.UnaryOp):
            return self._is_number(node.operand, seen)
        if isinstance(node, ast.Subscript):
            return syntax.last_name(node.value) == "shape"
        if isinstance(node, ast.Call):
            return syntax.last_name(node) in _NUMBERS or (
                syntax.last_name(node) == "size" and bool(node.args)
            )
        return isinstance(node, ast.Constant) and isinstance(node.value, (int, float))

    def _bind(self, name: str, value: ast.expr) -> None:
        self._values.setdefault(name, []).append(value)

    def _note(self, statement: ast.stmt) -> None:
        unknown: list[ast.expr] = []
        if isinstance(statement, ast.AugAssign):
            if isinstance(statement.target, ast.Name):
                self._operands.setdefault(statement.target.id, []).append(statement.value)
        elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                if isinstance(target, ast.Name):
                    self._bind(target.id, statement.value)
                elif isinstance(target, (ast.Tuple, ast.List)):
                    unknown.append(target)
        elif isinstance(statement, (ast.For, ast.AsyncFor)):
            target, method = statement.target, syntax.last_name(statement.iter)
            key = (
                target.elts[0]
                if isinstance(target, ast.Tuple) and method == "items"
                else target
                if method == "keys"
                else None
            )
            if isinstance(key, ast.Name):
                self._bind(key.id, _TEXT)
            unknown += [
                each
                for each in getattr(target, "elts", [target])
                if each is not key or not isinstance(key, ast.Name)
            ]
        elif isinstance(statement, (ast.With, ast.AsyncWith)):
            unknown += filter(None, (item.optional_vars for item in statement.items))
        elif isinstance(statement, (ast.Global, ast.Nonlocal)):
            unknown += (ast.Name(name, ast.Store()) for name in statement.names)
        elif isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            # Its own variables may hide ours, and its writes count for the function around it.
            unknown += (ast.Name(each.arg, ast.Store()) for each, _ in syntax.parameters(statement.args))
            for inner in syntax.own_statements(statement.body):
                self._note(inner)
        for name in (name for target in unknown for name in syntax.stored_names(target)):
            self._bind(name, _UNKNOWN)


def _of_type(annotation: ast.expr | None) -> ast.expr:
    """A value of that type. `float` often stands for a 0-d tensor."""
    name = (
        ""
        if annotation is None
        else syntax.last_name(annotation.value if isinstance(annotation, ast.Subscript) else annotation)
    )
    if name == "str":
        return _TEXT
    return ast.Constant(0) if name == "int" else ast.Dict([], []) if name.lower() in _CONTAINERS else _UNKNOWN


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _is_text(node: ast.expr) -> bool:
    if isinstance(node, ast.BinOp):
        return _is_text(node.left) or _is_text(node.right)
    return syntax.is_text(node) or (isinstance(node, ast.Call) and syntax.last_name(node) in _OF_TEXT)
