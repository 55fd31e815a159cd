"""Code elsewhere in the project that may come between a layer and the write to its result.

It may hook the layer, replace it, or take its model apart and keep what the parts return. Which model it does
that to is seldom in sight, so it counts against every model that its program can reach.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from autograd_fix import facts
from autograd_fix.analysis.index import hooks, syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Module, Unit, Use

ANY_LAYER = "*"
_HOOKS = ("register_forward_hook", "register_forward_pre_hook")
_GLOBAL_HOOKS = ("register_module_forward_hook", "register_module_forward_pre_hook")
_SETTERS = ("setattr", "patch", "object", "add_module", "register_module", "set_submodule")
_CHILDREN = ("children", "named_children", "_modules")
_KEEPS_THE_LAYER = ("to", "cuda", "cpu", "half", "float", "eval", "train", "Parameter", "compile")
_MAY_BE_ASSIGNED = re.compile(r"\.(?<!\bself\.)[\s\\]*(\w+)(?![\w(])(?=[^\n]*(?:=|\\\n))|[\"'.](\w+)[\"']")
"""Picks the files to parse: the attributes on a line that assigns, and the strings that could name one."""


class Tap(NamedTuple):
    name: str
    """The layer, function or class that it concerns, or `ANY_LAYER`."""
    line: int
    is_aimed_by_caller: bool
    """Whether the model is an argument. In a library that makes it a tool, which only its users aim."""


_Finder = Callable[[Module, str], list[Tap]]


class Interference:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._assigned: dict[Path, frozenset[str]] = {}
        self._found: dict[tuple[object, str], list[tuple[Path, Tap]]] = {}

    def forget(self, path: Path) -> None:
        self._assigned.pop(path, None)
        self._found.clear()

    def on_any_layer(self, path: Path) -> str | None:
        """Where code may keep the output of any layer in this file, if it does."""
        words = (*_HOOKS, *_GLOBAL_HOOKS, *_CHILDREN)
        picked = (each for word in words for each in self._program.files_with(word))
        return self._first(path, _taps, ANY_LAYER, picked) or self.replacing(path, ANY_LAYER)

    def on_names(self, path: Path, names: Iterable[str]) -> str | None:
        """Where code may hook or replace a layer, function or class with one of these names."""
        for name in names:
            hooking = (each for word in _HOOKS for each in self._program.files_with(word))
            if found := self._first(path, _taps, name, hooking) or self.replacing(path, name):
                return found
        return None

    def on_containers(self, path: Path, names: Iterable[str]) -> str | None:
        """Where a script may take the layers out of an attribute with one of these names."""
        reach = self._program.reach
        for name in names:
            scripts = (each for each in self._program.files_with(name) if not reach.is_in_library(each))
            if found := self._first(path, _takings, name, scripts):
                return found
        return None

    def replacing(self, path: Path, name: str) -> str | None:
        """Where code may put something else in the place of a layer, function or class of this name."""
        word = "forward" if name == ANY_LAYER else name
        assigning = (each for each in self._program.project.sources() if word in self._names_in(each))
        if name[0].isupper():  # a class, which may get a new `forward`
            assigning = (each for each in self._program.files_with(name) if "forward" in self._names_in(each))
        return self._first(path, _replacements, name, assigning)

    def _first(self, path: Path, find: _Finder, name: str, files: Iterable[Path]) -> str | None:
        program, key = self._program, (find, name)
        if key not in self._found:
            self._found[key] = [
                (file, tap) for file in sorted(set(files)) for tap in program.fact(file, find, name) or ()
            ]
        for file, tap in self._found[key]:
            if program.reach.is_in_library(file):
                counts = not tap.is_aimed_by_caller and file in program.reach.users(path)
                counts |= (
                    find is _replacements and name != ANY_LAYER and any(program.reach.alongside(path, [file]))
                )
            else:
                counts = any(program.reach.alongside(path, [file]))
            if counts:
                return f"line {tap.line}" if file == path else f"{file.name}, line {tap.line}"
        return None

    def _names_in(self, path: Path) -> frozenset[str]:
        if path not in self._assigned:
            pairs = _MAY_BE_ASSIGNED.findall(self._program.text(path))
            self._assigned[path] = frozenset(attribute or string for attribute, string in pairs)
        return self._assigned[path]


def _tap(module: Module, name: str, model: ast.expr) -> Tap:
    given = _given_names(module.unit_at(model.lineno))
    nodes = syntax.walk(model)
    is_given = any(isinstance(each, ast.expr) and syntax.dotted(each) in given for each in nodes)
    return Tap(name, module.document.locate(model.lineno)[1], is_given)


def _given_names(unit: Unit) -> set[str]:
    """The variables, and the attributes of `self`, that hold what came as an argument."""
    constructor = unit.module.members(unit.classes[-1]).definitions.get("__init__") if unit.classes else None
    functions = [each for each in (constructor, unit.function) if isinstance(each, Definition)]
    given: set[str] = set()
    for node in syntax.walk(*functions):
        if isinstance(node, ast.arg) and node.arg != "self":
            given.add(node.arg)
    flows = [(target, source) for node in syntax.walk(*functions) for target, source in _flows(node)]
    for target, source in sorted(flows, key=lambda flow: syntax.start(flow[1])):
        names = {syntax.dotted(each) for each in syntax.walk(source) if isinstance(each, ast.expr)}
        if not given.isdisjoint(names):
            parts = (
                each for each in syntax.walk(target) if isinstance(getattr(each, "ctx", None), ast.Store)
            )
            given.update(filter(None, (syntax.dotted(each) for each in parts if isinstance(each, ast.expr))))
    return given


def _flows(node: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(node, (ast.For, ast.comprehension)):
        return [(node.target, node.iter)]
    return [(target, node.value) for target in node.targets] if isinstance(node, ast.Assign) else []


def _layer_name(layer: ast.expr) -> str:
    """`bn` for `model.bn`. A variable or an item may be any layer."""
    return layer.attr if isinstance(layer, ast.Attribute) else ANY_LAYER


def _taps(module: Module, name: str) -> list[Tap]:
    """The hooks on a layer of this name that may keep a tensor. For `ANY_LAYER`, the walks too."""
    found = []
    for use in (use for word in (*_HOOKS, *_GLOBAL_HOOKS) for use in module.calls(word)):
        layer = use.receiver if syntax.spelling(use.node) in _HOOKS and use.receiver else ast.Name("")
        if use.call and _layer_name(layer) == name and not hooks.only_looks(module, use.call):
            found.append(_tap(module, name, use.receiver or use.node))
    for use in (use for word in _CHILDREN for use in module.uses(word)) if name == ANY_LAYER else ():
        if use.receiver and not use.is_on_self and _runs_the_parts(module, use):
            found.append(_tap(module, name, use.receiver))
    return found


def _runs_the_parts(module: Module, children: Use) -> bool:
    """Whether the parts are called or put together anew, and not only initialised, frozen or counted."""
    statement = children.statement
    if not isinstance(statement, ast.For):
        return (
            isinstance(statement, (ast.Assign, ast.Return))
            or "Sequential" in module.vocabulary(statement).words
        )
    parts, used = syntax.stored_names(statement.target), module.vocabulary(statement)
    return not used.called.isdisjoint({*parts, "append", "add_module"})


def _takings(module: Module, name: str) -> list[Tap]:
    """Where another object's attribute of this name is indexed, iterated over or handed on."""
    return [
        _tap(module, name, use.node)
        for use in module.uses(name)
        if use.receiver
        and not (use.is_on_self or use.call or isinstance(use.parent, ast.Attribute))
        and isinstance(getattr(use.node, "ctx", None), ast.Load)
        and not _only_reaches_weights(use)
    ]


def _only_reaches_weights(use: Use) -> bool:
    """As `model.body[0].weight` does."""
    parents = {node: parent for parent, node in syntax.with_parents(use.statement)}
    outer = use.parent
    while isinstance(outer, ast.Subscript):
        outer = parents[outer]
    return isinstance(outer, ast.Attribute) and outer.attr in ("weight", "bias", "parameters")


def _replacements(module: Module, name: str) -> list[Tap]:
    """Where something of this name gets a value that may keep its input, or return it."""
    return [
        _tap(module, name, owner)
        for use in module.uses("forward" if name == ANY_LAYER else name) + _in_dotted_strings(module, name)
        for owner, replaced, value in _assignments(use)
        if replaced == name and not _is_harmless(name, value) and not _is_being_assembled(module, owner)
    ]


def _in_dotted_strings(module: Module, name: str) -> list[Use]:
    """As in `mock.patch("ops.prepare", ...)`."""
    return [
        Use(node, parent, around)
        for around in module.statements_with(name if name != ANY_LAYER else "forward")
        for parent, node in syntax.with_parents(around[-1].statement)
        if isinstance(node, ast.Constant) and str(node.value).endswith(f".{name}")
    ]


def _assignments(use: Use) -> Iterator[tuple[ast.expr, str, ast.expr | None]]:
    """The owner, the name and the new value, if this use of a name replaces what it stands for."""
    node, parent, statement = use.node, use.parent, use.statement
    if isinstance(node, ast.Constant) and isinstance(parent, ast.Call):
        owner = (
            getattr(parent.func, "value", None)
            if parent.args[:1] == [node]
            else next(iter(parent.args), None)
        )
        if (
            syntax.last_name(parent) in _SETTERS
            and node in parent.args
            and syntax.dotted(owner or node) != "self"
        ):
            value = [
                *parent.args[parent.args.index(node) + 1 :],
                *(each.value for each in parent.keywords),
                None,
            ]
            yield owner or node, str(node.value).rpartition(".")[2], value[0]
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return
    for target in syntax.targets(statement):
        place = target
        while isinstance(place, ast.Subscript):
            place = place.value
        is_alone = target in (*getattr(statement, "targets", ()), getattr(statement, "target", None))
        value_of_target = statement.value if is_alone else None
        if not isinstance(place, ast.Attribute) or syntax.dotted(place.value) == "self":
            continue
        if place.attr == "_modules" and getattr(target, "slice", None) is node:
            yield place.value, str(syntax.spelling(node)), value_of_target
        elif place.attr in syntax.CALLED_ON_THE_OBJECT and node in (place, place.value):
            is_class = syntax.last_name(place.value)[:1].isupper()
            yield place.value, syntax.last_name(place.value) if is_class else _layer_name(place.value), None
        elif place is node:
            yield place.value, place.attr, value_of_target


def _is_being_assembled(module: Module, owner: ast.expr) -> bool:
    """Whether the same function has made it as a `Sequential`, so that a layer is added and not replaced."""
    statements = syntax.own_statements(module.unit_at(owner.lineno).body)
    return any(
        isinstance(each, ast.Assign)
        and syntax.last_name(each.value) == "Sequential"
        and (syntax.dotted(owner) or "") in map(syntax.dotted, each.targets)
        for each in statements
    )


def _is_harmless(name: str, value: ast.expr | None) -> bool:
    """A constant, the same part of another object, a new tensor, or a layer that makes one."""
    while isinstance(value, ast.Call) and syntax.last_name(value) in _KEEPS_THE_LAYER:
        is_method = isinstance(value.func, ast.Attribute) and syntax.dotted(value.func.value) not in (
            "nn",
            "torch",
        )
        value = (
            value.func.value
            if is_method and isinstance(value.func, ast.Attribute)
            else next(iter(value.args), None)
        )
    if isinstance(value, ast.Call):
        layer = facts.layer(syntax.last_name(value))
        op = layer.call if layer else facts.op(syntax.dotted(value.func) or "")
        return op is not None and op.aliasing == "fresh"
    return isinstance(value, ast.Constant) or (isinstance(value, ast.Attribute) and value.attr == name)
