"""Turns the program's tests into guards."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import read
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    MISSING,
    Choice,
    Const,
    Flag,
    Function,
    Index,
    Instance,
    Items,
    Partial,
    Scalar,
    Table,
    Truth,
    Value,
)

_GRADIENT_TESTS = ("requires_grad", "is_grad_enabled")
_ORDERINGS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def test(m: Machine, node: ast.expr) -> Guard:
    """The running paths on which the expression is true."""
    if type(node) is ast.UnaryOp and isinstance(node.op, ast.Not):
        return m.guards.without(m.path, test(m, node.operand))
    if type(node) is ast.BoolOp:
        path, is_and = m.path, isinstance(node.op, ast.And)
        with m.paths.only(path):
            settled = []
            for operand in node.values:
                if m.path:
                    holds = m.paths.branch(test(m, operand))
                    settled.append(m.paths.restrict(holds if is_and else m.guards.negate(holds)))
            m.paths.join_deliberate(settled)
            if not is_and and any(_denies_gradient(m, each) for each in node.values):
                m.paths.mark_deliberate(m.guards.without(path, m.path))
            return m.path if is_and else m.guards.without(path, m.path)
    value = m.evaluate(node)
    holds = truth(m, value, node)
    if holds and holds != m.path and syntax.is_switch_name(syntax.last_name(node) or _string_argument(node)):
        m.paths.mark_deliberate(holds)
    elif type(node) is ast.Call and holds and holds != m.path and _asks_about_gradient(m, node):
        # Which answer means "no gradient" is out of sight, and either way the author has thought of it.
        m.paths.mark_deliberate(holds)
        m.paths.mark_deliberate(m.guards.without(m.path, holds))
    return holds


def _denies_gradient(m: Machine, node: ast.expr) -> bool:
    """In `exporting() or not needs_grad(x)`, the other way in is one more case with no backward."""
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    asked = node.operand if isinstance(node, ast.UnaryOp) and is_negated else None
    return isinstance(asked, ast.Call) and _asks_about_gradient(m, asked)


def _asks_about_gradient(m: Machine, call: ast.Call) -> bool:
    """`any(t.requires_grad for t in ...)`, or a helper of the project's that asks so."""
    if syntax.last_name(call) in ("any", "all"):
        return _tests_gradient(call)
    head = call.func
    is_plain = isinstance(head, ast.Name) or (
        isinstance(head, ast.Attribute) and isinstance(head.value, ast.Name)
    )
    helper = (
        m.evaluate(head) if is_plain and syntax.last_name(call) not in ("isinstance", "hasattr") else None
    )
    helper = helper.function if isinstance(helper, Partial) else helper
    return isinstance(helper, Function) and _tests_gradient(helper.node)


def _tests_gradient(code: ast.AST) -> bool:
    read = (node for node in syntax.walk(code) if isinstance(getattr(node, "ctx", None), ast.Load))
    return any(syntax.last_name(node) in _GRADIENT_TESTS for node in read)


def _string_argument(node: ast.expr) -> str:
    return (
        str(node.slice.value)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)
        else ""
    )


def where(m: Machine, value: Value, question: Callable[[Value], Guard]) -> Guard:
    """The running paths on which the answer is yes for what the value is there."""
    value = m.narrow(value) if isinstance(value, Choice) else value
    if not isinstance(value, Choice):
        return m.guards.both(m.paths.running, question(value))
    holds = NEVER
    for guard, option in m.alternatives(value):
        holds = m.guards.either(holds, m.guards.both(guard, question(option)))
        if m.guards.is_intricate(holds, m.path):
            return m.guards.both(m.path, m.guards.decision(Unknown.WIDENED))
    return holds


def truth(m: Machine, value: Value, node: Located) -> Guard:
    def is_true(option: Value) -> Guard:
        if isinstance(option, Truth):
            return option.guard
        if isinstance(option, Flag):
            m.frame.switch = option
        if isinstance(option, Const):
            return known(m, bool(option.value), ("true", id(option)), option)
        if isinstance(option, Data):
            read(m, m.path, option, node)
            for base in (option.base, *option.base.operands):
                base.used_as_number = True
            if option.truth is not None:
                return option.truth
        elif isinstance(option, Items) and option.rest is None:
            holds = NEVER
            for guard, _ in option.entries:
                holds = m.guards.either(holds, guard)
            return holds
        elif isinstance(option, Table):
            return m.guards.decision() if option.entries or option.rest is not None else NEVER
        elif not isinstance(option, (Scalar, Items)) and not (
            isinstance(option, Instance) and option.children
        ):
            return ALWAYS
        return m.paths.decide(("true", identity(option)), option)

    return where(m, value, is_true)


def known(m: Machine, answer: bool, key: object, *about: Value) -> Guard:
    """An answer that the code shows. If it rests on a setting, the other answer is explored too."""
    if not any(isinstance(value, Const) and value.is_setting for value in about):
        return ALWAYS if answer else NEVER
    decision = m.paths.decide(key, about)
    holds = decision if answer else m.guards.negate(decision)
    m.paths.assume(holds) if any(isinstance(value, Index) for value in about) else m.paths.note_setting(holds)
    return decision


def compare(m: Machine, op: ast.cmpop, left: Value, right: Value) -> Guard:
    """A comparison whose result is a Python boolean."""
    if isinstance(op, (ast.NotEq, ast.IsNot, ast.NotIn)):
        positive = (
            ast.Eq() if isinstance(op, ast.NotEq) else ast.Is() if isinstance(op, ast.IsNot) else ast.In()
        )
        return m.guards.without(m.path, compare(m, positive, left, right))
    if not isinstance(left, Choice) and not isinstance(right, Choice):
        return m.guards.both(m.paths.running, _compare(m, op, left, right))
    return where(m, left, lambda a: where(m, right, lambda b: _compare(m, op, a, b)))


def _compare(m: Machine, op: ast.cmpop, a: Value, b: Value) -> Guard:
    kind = ast.Eq if isinstance(op, ast.Is) else type(op)
    key = (kind, identity(a), identity(b))
    if isinstance(op, ast.In):
        return _contains(m, b, a)
    if isinstance(a, Const) and isinstance(b, Const) and not _is_for_later(a, b) and not _is_for_later(b, a):
        try:
            return known(m, _ORDERINGS[kind](a.value, b.value), key, a, b)
        except TypeError:
            return m.paths.decide(key, (a, b))
    if kind is ast.Eq:
        if a is b:
            return ALWAYS
        for one, other in ((a, b), (b, a)):
            if (
                isinstance(one, Const)
                and not one.is_setting
                and not isinstance(other, Index)
                and _is_never(other, one)
            ):
                return NEVER
            if type(one) is Const and not one.is_setting and one.value is not None:
                return m.paths.decide_equality(key, other, one)
    return m.paths.decide(key, (a, b))


def _is_for_later(index: Const, bound: Const) -> bool:
    """As in `epoch > 10`: iterations that we do not run take the other branch."""
    if not isinstance(index, Index) or isinstance(bound, Index):
        return False
    return (
        isinstance(index.value, int)
        and isinstance(bound.value, (int, float))
        and bound.value > index.value + 1
    )


def _is_never(value: Value, constant: Const) -> bool:
    if isinstance(value, Data):
        # An argument that is used as a tensor may still be optional.
        return constant.value is None and (value.node is not None or value.base.fresh)
    return not isinstance(value, Scalar) and constant.value is None


def identity(value: Value) -> object:
    if type(value) is Data and value.is_item and value.kind is Kind.UNKNOWN and value.produced_by is None:
        return id(value.base)  # a field of the settings, however often it is read
    return repr(value.value) if isinstance(value, Const) and not value.is_setting else id(value)


def _contains(m: Machine, container: Value, item: Value) -> Guard:
    if isinstance(item, Const) and not item.is_setting:
        if isinstance(container, Table) and not any(isinstance(key, Value) for key in container.entries):
            present = where(m, container.entries.get(item.value, MISSING), lambda v: int(v is not MISSING))
            return present if container.rest is None else m.guards.either(present, m.guards.decision())
        if isinstance(container, Items) and container.exact and container.rest is None:
            values = [value for _, value in container.entries]
            if all(type(value) is Const for value in values):
                return int(any(isinstance(value, Const) and value.value == item.value for value in values))
    if isinstance(container, Data):
        if isinstance(item, Const) and isinstance(item.value, str):
            container.show(Kind.CONTAINER)
        return m.guards.decision()
    if isinstance(container, Table) and not (container.entries or container.rest or container.unfollowed):
        return NEVER
    size = len(container.entries) if isinstance(container, (Items, Table)) else 0
    return m.paths.decide((ast.In, identity(item), id(container), size), (item, container))
