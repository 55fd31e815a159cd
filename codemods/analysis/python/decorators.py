"""Applies the project's own decorators, which may keep, reuse or change what passes through them."""

from __future__ import annotations

import ast
import copy

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.python.names import module_frame
from autograd_fix.analysis.state.guards import ALWAYS
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Arguments, Function, Value

PLAIN = frozenset({
    "staticmethod", "classmethod", "property", "abstractmethod", "wraps", "no_grad", "inference_mode",
    "enable_grad", "autocast", "script", "compile", "contextmanager", "ignore", "unused", "export",
})  # fmt: skip


def wrapper_of(m: Machine, function: Function) -> Value | None:
    """What the function's name is really bound to, if a decorator in a small file wraps it."""
    node = function.node
    if (
        isinstance(node, ast.Lambda)
        or function.is_bare
        or function.closure
        or PLAIN.issuperset(syntax.decorators(node))
    ):
        return None
    frame = module_frame(m, function.module)
    # As a global, what the wrapper holds on to counts as state.
    name = f"#{node.name}:{node.lineno}"
    if name not in frame.variables:
        frame.variables[name] = value = bare = copy.copy(function)
        bare.is_bare = True
        saved = m.frame, m.path, m.loops, frame.allowance
        m.frame, m.path, m.loops, frame.allowance = frame, ALWAYS, [], 2
        for decorator in reversed(node.decorator_list):
            head = decorator.func if isinstance(decorator, ast.Call) else decorator
            found = m.evaluate(head) if syntax.dotted(head) and syntax.last_name(head) not in PLAIN else None
            if isinstance(found, Function) and found.module.is_small:
                wrapped = m.call(m.evaluate(decorator), Arguments([value]), decorator)
                value = wrapped if isinstance(wrapped, Function) else value
        m.frame, m.path, m.loops, frame.allowance = saved
        frame.variables[name] = value
    wrapper = frame.variables[name]
    return None if isinstance(wrapper, Function) and wrapper.node is node else wrapper
