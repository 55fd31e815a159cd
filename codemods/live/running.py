"""Runs the methods of a live model in the interpreter, with arguments of which nothing is known."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import FunctionType

from torch import nn

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver import outcome, roots
from autograd_fix.analysis.state.guards import ALWAYS
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Grad, Kind, Origin
from autograd_fix.analysis.state.values import Arguments, Function, Value
from autograd_fix.live.heap import Heap
from autograd_fix.live.installing import original_class


def forward(m: Machine, heap: Heap, model: nn.Module) -> None:
    _run(m, heap, model)
    for layer in heap.without_source:  # which grows
        for child in layer.children():
            _run(m, heap, child)


def other_methods(m: Machine, heap: Heap, model: nn.Module) -> set[Write]:
    """Run those such as `encode` or `training_step`, which may rely on a write that `forward` does not.

    Returns their writes, without those to a tensor that is private to a call that `forward` makes too.
    """
    start, called, sites = len(m.tape.writes), set(m.stack.called), {each.site.node for each in m.tape.writes}

    def is_judged(write: Write) -> bool:
        frames = (spot.frame for spot in write.spot.chain())
        shared = (frame for frame in frames if frame.function and frame.function.node in called)
        return write.site.node in sites and any(write.target.base.born > frame.started for frame in shared)

    for layer in model.modules():
        for method in _other_ways_in(m, heap, layer):
            _call(m, heap, method, roots.unknown_arguments(m, method, heap.value(layer)))
    return {write for write in m.tape.writes[start:] if not is_judged(write)}


def _run(m: Machine, heap: Heap, layer: nn.Module) -> None:
    instance = heap.value(layer)
    # A decorator's `*args` would hide that the arguments are separate values.
    function = heap.value(inspect.unwrap(inspect.getattr_static(original_class(layer), "forward")))
    if isinstance(function, Function) and "forward" not in vars(layer):
        arguments, signature = roots.unknown_arguments(m, function, instance).tail(), function.node.args
        for optional in reversed(signature.args[1:][len(signature.args) - 1 - len(signature.defaults) :]):
            if signature.vararg is None:
                arguments.keywords[optional.arg] = arguments.values.pop()
    else:
        arguments = Arguments([m.fresh(Kind.TENSOR, Grad.LIKELY, Origin.ARGUMENT)])
    _call(m, heap, instance, arguments)


def _other_ways_in(m: Machine, heap: Heap, layer: nn.Module) -> Iterator[Function]:
    """Its methods that `forward` does not reach, and that may hand an argument to its layers."""
    classes = [each for each in original_class(layer).__mro__ if not each.__module__.startswith("torch.")]
    members = {name: member for cls in classes[::-1] for name, member in vars(cls).items()}
    for name, member in members.items():
        live = inspect.unwrap(member) if isinstance(member, FunctionType) else None
        if not isinstance(live, FunctionType) or name.startswith("__") or live.__code__.co_argcount < 2:
            continue
        function = None if layer._modules.keys().isdisjoint(live.__code__.co_names) else heap.value(live)
        if isinstance(function, Function) and not (
            function.node in m.stack.called or function.effects.changes_own_state
        ):
            yield function


def _call(m: Machine, heap: Heap, callee: Value, arguments: Arguments) -> None:
    for is_in_call in (True, False):
        m.budget.draw_for_call(is_in_call)
        m.budget.grant(limits.LIVE_MODEL_BUDGET)
    m.paths.rejoin(ALWAYS)
    start = len(m.tape.writes)
    outcome.finish_call(m, None, m.call(callee, arguments, m.stack.root.tree.body[0]), heap.mutable, start)
