"""What a function may do beyond returning its result, by its syntax alone. It errs on the side of yes."""

from __future__ import annotations

import ast
from functools import cached_property
from typing import TYPE_CHECKING

from autograd_fix import facts
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.index.vocabulary import Vocabulary

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import FunctionNode, Module

_OF_CONTAINERS = ("append", "appendleft", "extend", "insert", "pop", "clear", "add_module")
_CUTS_THE_GRAPH = ("detach", "item", "tolist", "numpy", "data", "len", "float", "int")
_BUILD_A_MODEL = frozenset({"nn", "optim", "parameters"})


class Effects:
    def __init__(self, module: Module, function: FunctionNode) -> None:
        self._module, self._function = module, function
        self.is_constructor = getattr(function, "name", "") == "__init__"
        self._statements = [] if isinstance(function, ast.Lambda) else syntax.own_statements(function.body)

    @cached_property
    def changes_own_state(self) -> bool:
        """Whether it stores on its object, or writes there, what may be a tensor."""
        return any(map(self._changes_self, self._statements))

    @cached_property
    def keeps_a_graph(self) -> bool:
        """Whether it leaves on its object what it computed from its first input or with a layer, or writes
        there."""
        return bool(self._keeping)

    @cached_property
    def graph_attributes(self) -> set[str]:
        """The attributes that it assigns such a result to."""
        assignments = (each for each in self._keeping if isinstance(each, (ast.Assign, ast.AugAssign)))
        return {_own_attribute(target) for each in assignments for target in syntax.targets(each)}

    @cached_property
    def _keeping(self) -> list[ast.stmt]:
        found, inputs = [], {parameter.arg for parameter in self._function.args.args[1:2]}
        for statement in self._statements if self.changes_own_state else ():
            value = getattr(statement, "value", None)
            is_write = isinstance(statement, ast.Expr) and self._module.outline.has(statement, Mark.WRITE)
            has_graph = value is not None and _has_graph(value, inputs)
            if (is_write or has_graph) and self._changes_self(statement):
                found.append(statement)
            elif has_graph and isinstance(statement, (ast.Assign, ast.AugAssign)):
                inputs |= {syntax.root_name(target) or "" for target in syntax.targets(statement)}
        return found

    @cached_property
    def builds_a_graph(self) -> bool:
        """Whether a constructor keeps something that it has computed from a parameter or with a layer."""
        learnt = {"weight", "bias"}
        for statement in self._statements:
            for target, value in _pairs(statement):
                if not isinstance(value, (ast.Call, ast.BinOp)):
                    continue
                if syntax.last_name(value)[:1].isupper():
                    learnt.add(syntax.last_name(target))
                elif syntax.root_name(target) == "self" and (
                    "Parameter" in (words := self._module.vocabulary(value).words)
                    or any(_computes_with(value, name) for name in learnt & words)
                ):
                    return True
        return False

    @cached_property
    def built_attributes(self) -> set[str]:
        """The attributes that may get a layer or a parameter: from a call, or from an argument."""
        assignments = (each for each in self._statements if isinstance(each, ast.Assign))
        return {
            syntax.last_name(target)
            for each in assignments
            if not isinstance(each.value, (ast.Constant, ast.BinOp))
            for target in syntax.targets(each)
        }

    @cached_property
    def sets_requires_grad(self) -> bool:
        if self._vocabulary.words.isdisjoint(("requires_grad", "requires_grad_")):
            return False
        names = (node for node in syntax.walk(self._function) if isinstance(node, ast.Attribute))
        return any(
            each.attr == "requires_grad_"
            or (each.attr == "requires_grad" and isinstance(each.ctx, ast.Store))
            for each in names
        )

    @cached_property
    def only_raises(self) -> bool:
        return bool(self._statements) and isinstance(self._statements[-1], ast.Raise) and not self._returns

    @cached_property
    def returns_a_value(self) -> bool:
        return any(each.value and syntax.dotted(each.value) != "self" for each in self._returns)

    @cached_property
    def written_attributes(self) -> set[str]:
        """The attributes of its object that it may write in place."""
        found: set[str] = set()
        for statement in self._statements:
            if isinstance(statement, ast.Expr) and self._module.outline.has(statement, Mark.WRITE):
                found.add(_own_attribute(statement.value))
            elif isinstance(statement, ast.AugAssign) and not isinstance(statement.value, ast.Constant):
                found.add(_own_attribute(statement.target))
            elif isinstance(statement, ast.Assign) and self._module.outline.has(statement, Mark.WRITE):
                items = (each for each in syntax.targets(statement) if isinstance(each, ast.Subscript))
                found.update(map(_own_attribute, items))
        return found - {""}

    @cached_property
    def _returns(self) -> list[ast.Return]:
        return [each for each in self._statements if isinstance(each, ast.Return)]

    @cached_property
    def mentions_a_model(self) -> bool:
        return any(word in _BUILD_A_MODEL or "optim" in word for word in self._vocabulary.words)

    @cached_property
    def called_names(self) -> list[str]:
        return list(dict.fromkeys(root for root, last in self._vocabulary.calls if not last))

    @cached_property
    def called_variables(self) -> set[str]:
        """The parameters and globals that it calls, or whose parts it calls: they may be models."""
        given = {parameter.arg for parameter, _ in syntax.parameters(self._function.args)}
        bindings = self._module.bindings
        return {
            root
            for root, last in self._vocabulary.calls
            if root in given or any(isinstance(each, ast.Assign) for each in bindings.get(root, ()))
            if not (facts.op(f"Tensor.{last}") or any(hasattr(kind, last) for kind in (dict, list, str)))
        }

    @cached_property
    def fills_a_global(self) -> bool:
        """Whether it adds to a container that a global variable is or holds."""
        calls = (each.value for each in self._statements if isinstance(each, ast.Expr))
        filled = {syntax.root_name(call) for call in calls if syntax.last_name(call) in _OF_CONTAINERS}
        own = {parameter.arg for parameter, _ in syntax.parameters(self._function.args)}
        filled &= self._module.bindings.keys() - own
        return bool(filled and filled - syntax.stored_names(self._function))

    def computes_before(self, method: str, keeps_a_graph: bool) -> bool:
        """Whether this function may hold a graph when it calls `method`."""
        calls = [each for each in self._statements if method in map(syntax.last_name, syntax.calls_in(each))]
        if not calls:
            return False
        around = (each for each in self._statements if isinstance(each, syntax.LOOPS))
        loops = [each for each in around if syntax.contains(each, calls[-1])]
        last = max(map(syntax.end, (calls[-1], *loops)))
        earlier = (each for each in self._statements if syntax.start(each) < last)
        is_repeated = len(calls) > 1 or bool(loops)
        return (is_repeated and keeps_a_graph) or any(_keeps_a_result(each, method) for each in earlier)

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._module.vocabulary(self._function)

    def _changes_self(self, statement: ast.stmt) -> bool:
        outline = self._module.outline
        if isinstance(statement, ast.Expr):
            call = statement.value
            is_change = syntax.last_name(call) in _OF_CONTAINERS or outline.has(statement, Mark.WRITE)
            return (is_change and syntax.root_name(call) == "self") or outline.has(statement, Mark.UPDATE)
        if isinstance(statement, ast.Delete):
            return any(syntax.root_name(each) == "self" for each in statement.targets)
        if not isinstance(statement, (ast.Assign, ast.AugAssign)):
            return False
        is_setting = isinstance(statement.value, ast.Constant) and statement.value.value is not None
        return not is_setting and any(syntax.root_name(each) == "self" for each in syntax.targets(statement))


def _pairs(statement: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    """Each target of an assignment with its value, also in `a, b = x, y`."""
    if not isinstance(statement, ast.Assign):
        return []
    target, value = statement.targets[0], statement.value
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        return list(zip(target.elts, value.elts, strict=False))
    return [(target, value)]


def _keeps_a_result(statement: ast.stmt, other_than: str) -> bool:
    """It stores or returns what it computes, or hands work to an object, other than to set weights."""
    value = getattr(statement, "value", None)
    if not isinstance(statement, ast.Expr):
        return value is not None and any(isinstance(n, (ast.Call, ast.BinOp)) for n in syntax.walk(value))
    if not isinstance(value, ast.Call) or not isinstance(value.func, ast.Attribute):
        return False
    name = value.func.attr
    if name.endswith("_"):
        is_given_numbers = all(isinstance(each, (ast.Constant, ast.UnaryOp)) for each in value.args)
        return not is_given_numbers and syntax.last_name(value.func.value) not in ("init", "data")
    return name not in (other_than, "apply")


def _own_attribute(node: ast.expr) -> str:
    """The `x` of `self.x[i].add_(y)`."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        if isinstance(node, ast.Attribute) and syntax.dotted(node.value) == "self":
            return node.attr
        node = node.func if isinstance(node, ast.Call) else node.value
    return ""


def _has_graph(node: ast.AST, inputs: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in inputs
    if isinstance(node, (ast.Attribute, ast.Call)) and syntax.last_name(node) in (
        *_CUTS_THE_GRAPH,
        *syntax.METADATA,
    ):
        return False
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and syntax.dotted(node.func.value) == "self"
    ):
        return True
    return any(_has_graph(inner, inputs) for inner in ast.iter_child_nodes(node))


def _computes_with(node: ast.AST, name: str) -> bool:
    """Whether the code calls a name or attribute that ends so, or computes with it."""
    if (
        isinstance(node, ast.Attribute)
        and node.attr not in (name, "weight", "bias")
        and not isinstance(node.value, ast.Call)
    ):
        return (
            facts.op(f"Tensor.{node.attr}") is not None
            and node.attr not in syntax.METADATA
            and _computes_with(node.value, name)
        )
    if isinstance(node, (ast.Name, ast.Attribute)) and syntax.last_name(node) == name:
        return True
    return any(_computes_with(inner, name) for inner in ast.iter_child_nodes(node))


def only_sets_weights(code: Located) -> bool:
    """Whether code that visits a model's layers leaves their structure and their switches alone."""
    return not syntax.mentions(code, "hook", "inplace", "setattr", "requires_grad")
