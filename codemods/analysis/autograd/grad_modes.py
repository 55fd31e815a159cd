"""`no_grad`, `inference_mode` and autocast, as context managers, decorators and switches."""

from __future__ import annotations

import ast

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import UNCHANGED, Arguments, External, Function, Mode, constant

_PLAIN_DECORATORS = frozenset({"staticmethod", "classmethod", "property", "abstractmethod", "wraps"})
_WITHOUT_GRAD = ("no_grad", "inference_mode", "set_grad_enabled")


def from_call(name: str, arguments: Arguments) -> Mode | None:
    """The mode that a call to this function of torch makes, if any."""
    name = name.rpartition(".")[2]
    if name in ("no_grad", "enable_grad"):
        return Mode(grad=name == "enable_grad")
    if name == "set_grad_enabled":
        return Mode(grad=constant(arguments.get(0, "mode"), True) is not False)
    if name == "inference_mode":
        return Mode(grad=constant(arguments.get(0, "mode"), True) is False)
    if (
        name == "saved_tensors_hooks"
        and 0 in arguments.nodes
        and syntax.mentions(arguments.nodes[0], "clone")
    ):
        return Mode(copies_saves=True)
    if name == "autocast":
        enabled = arguments.keywords.get("enabled")
        return Mode(autocast=constant(enabled, True) is not False, is_sure=enabled is None)
    return None


def of_decorators(m: Machine, function: Function) -> Mode:
    node = function.node
    if isinstance(node, ast.Lambda) or not node.decorator_list:
        return UNCHANGED
    if node not in m.context.modes:
        m.context.modes[node] = UNCHANGED
        found = [_of_decorator(m, decorator) for decorator in node.decorator_list]
        grad = next((mode.grad for mode in found if mode.grad is not None), None)
        m.context.modes[node] = Mode(grad, any(mode.autocast for mode in found) or None)
    return m.context.modes[node]


def _of_decorator(m: Machine, node: ast.expr) -> Mode:
    head = node.func if isinstance(node, ast.Call) else node
    if syntax.last_name(node) in _PLAIN_DECORATORS or syntax.dotted(head) is None:
        return UNCHANGED
    value = m.evaluate(head)
    if isinstance(value, External) and (bare := from_call(value.name, Arguments())):
        value = m.evaluate(node) if isinstance(node, ast.Call) else bare
    elif isinstance(value, Function):
        value = set_by(value)
    return value if isinstance(value, Mode) else UNCHANGED


def set_by(wrapper: Function) -> Mode:
    """The mode that one of the project's own decorators or context managers turns on."""
    calls = (node for node in syntax.walk(wrapper.node) if isinstance(node, ast.Call))
    return Mode(grad=False if any(map(_turns_grad_off, calls)) else None)


def _turns_grad_off(call: ast.Call) -> bool:
    name, setting = syntax.last_name(call), getattr(next(iter(call.args), None), "value", None)
    return name in _WITHOUT_GRAD and (setting is False) == (name == "set_grad_enabled")
