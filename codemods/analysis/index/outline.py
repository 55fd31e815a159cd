"""Where a file writes, sets a flag, runs a backward, steps or registers a hook."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from enum import Enum
from typing import TYPE_CHECKING

from autograd_fix import facts
from autograd_fix.analysis.index import flags, hooks, syntax
from autograd_fix.analysis.index.plain_locals import PlainLocals
from autograd_fix.analysis.index.syntax import Located

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import Module, Unit


class Mark(Enum):
    WRITE = "it may write a tensor"
    FLAG = "it may turn `inplace` on"
    BACKWARD = "it runs a backward pass"
    GIVEN_LOSS = "it runs a backward pass on what its caller gave it"
    STEP = "it may step an optimizer"
    UPDATE = "it may change weights by hand"
    HOOK = "it registers a hook"


WRITING = (Mark.WRITE, Mark.FLAG, Mark.BACKWARD, Mark.STEP, Mark.HOOK)
_BACKWARDS = ("backward", "manual_backward")
_HOOKS = (
    "register_forward_hook",
    "register_forward_pre_hook",
    "register_full_backward_hook",
    "register_full_backward_pre_hook",
)
_COLLECTIVES = ("all_reduce", "all_gather", "broadcast", "reduce")
_SOURCES_OF_GRADIENT = re.compile(r"Parameter|parameters|weight|bias|requires_grad")
CALLS = {Mark.BACKWARD: (*_BACKWARDS, "grad"), Mark.GIVEN_LOSS: _BACKWARDS, Mark.HOOK: _HOOKS}
"""A file that calls none of these has no such mark."""

# Walking every expression costs three times the parse, so only statements with such a word are walked.
_WORDS = re.compile(
    r"_\b(?<=[a-z\d]_)|True|place|PLACE|backward|grad\b|step\b|hook\b|load_state_dict"
    r"|reduce|all_gather|broadcast|out(?=[\s\\]*=)"
)


class Outline:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._plain: dict[Unit, PlainLocals] = {}
        self._marks: list[tuple[int, Mark]] = []
        statements = {around[-1].statement: around for around in module.statements_with(_WORDS)}
        statements |= {each: module.around(each) for each in _assignments_in_place(module.tree.body)}
        for statement, around in statements.items():
            marks = list(self._marks_of(statement, around))
            if marks and not any(syntax.is_kernel(position.statement) for position in around):
                self._marks += marks
        self._plain.clear()
        self._marks.sort(key=lambda mark: mark[0])
        self._lines_of: dict[Mark, list[int]] = {}
        for line, mark in self._marks:
            self._lines_of.setdefault(mark, []).append(line)

    def has(self, node: Located, *marks: Mark) -> bool:
        return self.has_between(node.lineno, node.end_lineno or node.lineno, *marks)

    def has_between(self, first: int, last: int, *marks: Mark) -> bool:
        for mark in marks:
            if (lines := self._lines_of.get(mark)) and bisect_left(lines, first) < bisect_right(lines, last):
                return True
        return False

    def lines(self, *marks: Mark) -> list[int]:
        return sorted(line for mark in marks for line in self._lines_of.get(mark, ()))

    def units(self, *marks: Mark) -> list[Unit]:
        return list(dict.fromkeys(map(self._module.unit_at, self.lines(*marks))))

    def _marks_of(self, statement: ast.stmt, around: list[syntax.Position]) -> Iterator[tuple[int, Mark]]:
        unit = self._module.unit_at(statement.lineno)
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            nodes = [
                statement.args,
                *(node for default in statement.args.defaults for node in syntax.walk(default)),
            ]
        else:
            nodes = syntax.walk(*syntax.heads(statement))
        found = [
            (node.lineno, mark)
            for node in nodes
            if isinstance(node, ast.Call)
            for mark in self._of_call(node, statement)
        ]
        if self._may_assign_in_place(statement, unit):
            found.append((statement.lineno, Mark.WRITE))
        if flags.is_given(unit, statement, nodes):
            found.append((statement.lineno, Mark.FLAG))
        for line, mark in found:
            if mark is not Mark.WRITE or not _is_without_gradient(unit):
                yield line, mark
            if mark is Mark.BACKWARD and _mentions_a_parameter(unit, statement):
                yield line, Mark.GIVEN_LOSS
            if mark is Mark.WRITE and (
                any(syntax.turns_grad_off(position.statement) for position in around)
                or any(isinstance(node, ast.Attribute) and node.attr == "data" for node in nodes)
            ):
                yield line, Mark.UPDATE

    def _may_assign_in_place(self, statement: ast.stmt, unit: Unit) -> bool:
        if not isinstance(statement, (ast.Assign, ast.AugAssign)):
            return False
        if unit not in self._plain:
            self._plain[unit] = PlainLocals(unit.function)
        plain = self._plain[unit]
        if isinstance(statement, ast.AugAssign):
            return not (plain.is_container(statement.value) or plain.is_plain(statement.target))
        items = (each for each in syntax.targets(statement) if isinstance(each, ast.Subscript))
        return any(not plain.is_key(item.slice) and not plain.is_container(item.value) for item in items)

    def _is_autograds(self, call: ast.Call) -> bool:
        if isinstance(call.func, ast.Attribute):
            return syntax.last_name(call.func.value) == "autograd"
        sources = self._module.sources_of("grad", self._module.unit_at(call.lineno))
        return any(name.endswith("autograd") for _, name in sources) or "grad" not in self._module.bindings

    def _of_call(self, call: ast.Call, statement: ast.stmt) -> Iterator[Mark]:
        name = syntax.last_name(call)
        owner = syntax.last_name(call.func.value) if isinstance(call.func, ast.Attribute) else None
        if (name in _BACKWARDS and owner is not None) or (name == "grad" and self._is_autograds(call)):
            yield Mark.BACKWARD
        elif name in _HOOKS:
            if "backward" in name or not hooks.only_looks(self._module, call):
                yield Mark.HOOK
        elif name == "step" and isinstance(statement, ast.Expr) and statement.value is call:
            yield Mark.STEP
        elif name == "load_state_dict":
            yield Mark.UPDATE
        elif (owner != "init" and _writes_in_place(name)) or any(
            keyword.arg == "out" for keyword in call.keywords
        ):
            yield Mark.WRITE


def _assignments_in_place(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The augmented assignments and the assignments to items, at any depth."""
    pending = list(body)
    for statement in pending:
        if type(statement) is ast.Assign:
            if any(type(each) is ast.Subscript for each in syntax.targets(statement)):
                yield statement
        elif type(statement) is ast.AugAssign:
            yield statement
        else:
            for block in syntax.blocks(statement):
                pending += block


def _writes_in_place(name: str) -> bool:
    if not name.endswith("_") and not name.startswith(_COLLECTIVES):
        return False
    ops = (
        facts.op(f"{owner}.{name}")
        for owner in ("Tensor", "torch.nn.functional", "torch", "torch.distributed")
    )
    return any(op is not None and op.writes for op in ops)


def _is_without_gradient(unit: Unit) -> bool:
    """A subclass's constructor has gradient only where it touches a parameter."""
    if (
        unit.function is None
        or unit.function.name != "__init__"
        or not unit.classes
        or not unit.classes[-1].bases
    ):
        return False
    return not any(map(_SOURCES_OF_GRADIENT.search, unit.vocabulary.words))


def _mentions_a_parameter(unit: Unit, backward: ast.stmt) -> bool:
    call = getattr(backward, "value", None)
    if unit.function is None or not isinstance(call, ast.Call):
        return False
    given = {parameter.arg for parameter, _ in syntax.parameters(unit.function.args)} - {"self"}
    owner = call.func.value if isinstance(call.func, ast.Attribute) else None
    loss = call.args[0] if call.args and not isinstance(owner, ast.Call) else owner
    return loss is not None and not given.isdisjoint(syntax.loaded_names(loss))
