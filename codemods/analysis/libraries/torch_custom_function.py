"""`torch.autograd.Function`: what its `forward` saves, and what its `backward` does to that."""

from __future__ import annotations

import ast

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import containers, functions, lineage, registry
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, tensors_inside
from autograd_fix.analysis.state.tape import Node
from autograd_fix.analysis.state.tensors import Data, Grad, Kind
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Class,
    External,
    Function,
    Instance,
    Items,
    Method,
    Partial,
    Value,
    options,
)

FUNCTION, CONTEXT = "autograd.Function", "autograd.Context"
_APPLY = "torch.autograd.Function.apply"
_OWN_ATTRIBUTES = ("saved_tensors", "save_for_backward", "mark_dirty", "mark_non_differentiable")


def new_context(m: Machine) -> Instance:
    context = Instance(m.path, None, CONTEXT)
    context.children = m.sequence([], "tuple")
    context.put("saved_tensors", context.children)
    for name in _OWN_ATTRIBUTES[1:]:
        context.attributes[name] = Method(context, name)
    return context


@registry.native(CONTEXT)
class FunctionContext(registry.Native):
    def call_method(
        self, m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
    ) -> Value:
        if name == "save_for_backward" and isinstance(instance.children, Items):
            containers.clear(m, instance.children)
            instance.children.entries += [(m.path, value) for value in arguments.values]
            instance.children.rest = arguments.more_values
        return NONE


@registry.native(FUNCTION)
class CustomFunction(registry.Native):
    def name_of(self, dotted: str) -> str | None:
        return FUNCTION if dotted.startswith("torch.autograd.") and dotted.endswith("Function") else None

    def class_attribute(self, m: Machine, cls: Class, name: str) -> Value | None:
        return Partial(External(_APPLY), Arguments([cls])) if name == "apply" else None

    def run_alone(self, m: Machine, cls: Class, method: Function) -> Value | None:
        at, forward = method.node, lineage.method(m, cls, "forward")
        if getattr(at, "name", "") not in ("forward", "backward", "setup_context"):
            return None
        if forward is None:
            return NONE
        takes_context = lineage.method(m, cls, "setup_context") is None
        inputs: list[Value] = [m.fresh() for _ in forward.node.args.args[takes_context:]]
        context, start = new_context(m), len(m.tape.writes)
        _apply(m, cls, Arguments(inputs), at, context)
        for write in m.tape.writes[start:]:
            write.deliberate = True
        return _run_backward(m, cls, context, at)


@registry.function(_APPLY)
def _apply_of_class(m: Machine, arguments: Arguments, at: Located) -> Value:
    cls = arguments.values[0]
    assert isinstance(cls, Class)
    return _apply(m, cls, arguments.tail(), at, new_context(m))


def _apply(m: Machine, cls: Class, arguments: Arguments, at: Located, context: Instance) -> Value:
    forward, setup = lineage.method(m, cls, "forward"), lineage.method(m, cls, "setup_context")
    if forward is None:
        return m.lost()
    inputs = tensors_inside(m, arguments.everything())
    with m.mode.scope(recording=False):
        result = functions.call(m, forward, arguments if setup else arguments.after(context), at, needed=True)
        if setup is not None:
            given = Arguments([context, m.sequence(arguments.values, "tuple"), result])
            functions.call(m, setup, given, at, needed=True)
    escape(m, [value for name, value in context.attributes.items() if name not in _OWN_ATTRIBUTES], at)
    node = graph.record(m, inputs, at)
    outputs = tensors_inside(m, [result])
    for _, data in outputs:
        data.show(Kind.TENSOR)
        if node is not None and not any(data is given for _, given in inputs):
            data.node, data.grad, data.detached, data.base.fresh = node, node.level, False, False
    if context.children is not None:
        _save(m, cls, node, context.children, (arguments, result), at)
    return result


def _save(
    m: Machine, cls: Class, node: Node | None, saved: Value, call: tuple[Arguments, Value], at: Located
) -> None:
    arguments, result = call
    outputs = [data.base for _, data in tensors_inside(m, [result])]
    for guard, data in tensors_inside(m, [saved]):
        data.show(Kind.TENSOR)
        spelt = (
            arguments.nodes.get(index)
            for index, value in enumerate(arguments.values)
            if any(isinstance(option, Data) and option.base is data.base for option in options(value))
        )
        operands = list(spelt)
        is_result = data.base in outputs
        if not m.mode.in_function_backward:  # what a backward applies is its own to overwrite
            data.base.from_function, data.base.is_saved_by_function = is_result or bool(operands), True
        if node is not None:
            whole = at if isinstance(at, ast.expr) and not isinstance(result, Items) else None
            expression = whole if is_result else next(iter(operands), None)
            save = graph.save(node, guard, data, f"{cls.node.name}.apply", node.level, expression)
            save.by_function, save.is_result, save.is_own = True, is_result, True
            save.presumed = not m.guards.implies(m.paths.as_set(m.path), guard)  # only under some settings


def _run_backward(m: Machine, cls: Class, context: Instance, at: Located) -> Value:
    backward = lineage.method(m, cls, "backward")
    if backward is None:
        return NONE
    gradients = [m.fresh(Kind.TENSOR, Grad.NO) for _ in backward.node.args.args[1:]]
    with m.mode.scope(recording=False, in_function_backward=True):
        return functions.call(m, backward, Arguments([context, *gradients]), at, needed=True)
