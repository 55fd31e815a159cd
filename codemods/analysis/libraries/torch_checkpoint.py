"""Activation checkpointing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tensors import Grad, Kind
from autograd_fix.analysis.state.values import Arguments, Instance, Items, Value, constant


@registry.function("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: Machine, arguments: Arguments, at: Located) -> Value:
    rest = arguments.tail()
    rest.keywords = {key: value for key, value in rest.keywords.items() if "reentrant" not in key}
    return _checkpointed(m, partial(m.call, arguments.get(0, "function") or m.lost(), rest, at), rest, at)


@registry.function("torch.utils.checkpoint.checkpoint_sequential")
def _sequential(m: Machine, arguments: Arguments, at: Located) -> Value:
    """All segments but the last are checkpointed."""
    layers, value = arguments.get(0, "functions") or m.lost(), arguments.get(2, "input") or m.lost()
    parts = layers.children if isinstance(layers, Instance) else layers
    segments = constant(arguments.get(1, "segments"))
    if not (isinstance(parts, Items) and parts.exact and isinstance(segments, int)):
        return m.call(layers, Arguments([value]), at)
    size = len(parts.entries) // max(segments, 1)
    for number in range(segments):
        is_last = number == segments - 1
        segment = [
            layer for _, layer in parts.entries[number * size : None if is_last else (number + 1) * size]
        ]
        run = partial(reduce, lambda given, layer: m.call(layer, Arguments([given]), at), segment, value)
        value = run() if is_last else _checkpointed(m, run, Arguments([value]), at)
    return value


def _checkpointed(m: Machine, run: Callable[[], Value], arguments: Arguments, at: Located) -> Value:
    """What the function saves is computed again. For that, a checkpoint saves its inputs before it runs."""
    node = graph.record(m, tensors_inside(m, arguments.values), at, Grad.MAYBE)
    saves = [
        graph.save(node, guard, data, "checkpoint", node.level, arguments.nodes.get(position))
        for position, value in enumerate(arguments.values)
        for guard, data in m.tensors(value)
        if node is not None and data.kind is Kind.TENSOR
    ]
    since = m.tape.tick()
    result = run()
    outputs = tensors_inside(m, [result])
    backward.forget_saves(m, outputs, since)
    for made in {data.node for _, data in outputs if data.node and data.node.time > since} if node else ():
        assert node is not None
        made.parents.append((m.path, node))
        for save in saves:
            save.level = max(save.level, made.level)
    return result
