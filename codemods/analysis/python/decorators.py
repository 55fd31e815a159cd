"""Applies the project's own decorators, which may keep, reuse or change what passes through them."""

from __future__ import annotations

import ast
import copy

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import ALWAYS
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Arguments, Class, Function, Instance, Value

_DECORATOR_AND_ITS_FACTORY = 2
PLAIN = frozenset({
    "staticmethod", "classmethod", "property", "abstractmethod", "wraps", "no_grad", "inference_mode",
    "enable_grad", "autocast", "script", "compile", "contextmanager", "ignore", "unused", "export",
})  # fmt: skip


def wrapper_of(m: Machine, function: Function) -> Value | None:
    """What the function's name is really bound to, if one of the project's decorators wraps it."""
    node = function.node
    if (
        isinstance(node, ast.Lambda)
        or function.is_bare
        or function.closure
        or PLAIN.issuperset(syntax.decorators(node))
    ):
        return None
    frame = m.stack.module_frame(function.module)
    # As a global, what the wrapper holds on to counts as state.
    name = f"#{node.name}:{node.lineno}"
    if name not in frame.variables:
        value: Value
        frame.variables[name] = value = bare = copy.copy(function)
        bare.is_bare = True
        scope = Frame(function.module, ALWAYS)
        scope.closure, scope.allowance = frame, _DECORATOR_AND_ITS_FACTORY
        with m.stack.enter(scope, in_loops=False), m.paths.only(ALWAYS):
            for decorator in reversed(node.decorator_list):
                value = _applied(m, decorator, value)
        frame.variables[name] = value
    wrapper = frame.variables[name]
    return None if isinstance(wrapper, Function) and wrapper.node is node else wrapper


def _applied(m: Machine, decorator: ast.expr, function: Value) -> Value:
    head = decorator.func if isinstance(decorator, ast.Call) else decorator
    found = m.evaluate(head) if syntax.dotted(head) and syntax.last_name(head) not in PLAIN else None
    if isinstance(found, Class):
        if "__call__" not in found.definitions or "__get__" in found.definitions:
            return function
    elif not isinstance(found, Function) or not found.module.may_wrap(found.node):
        return function
    wrapped = m.call(m.evaluate(decorator), Arguments([function]), decorator)
    if isinstance(wrapped, Instance) and wrapped.cls is found:
        m.build(wrapped)
        wrapped.watched |= function.watched
        return wrapped
    return wrapped if isinstance(wrapped, Function) else function
