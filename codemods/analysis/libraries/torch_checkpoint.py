"""Activation checkpointing."""

from __future__ import annotations

from autograd_fix.analysis.autograd import backward
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tensors import Kind
from autograd_fix.analysis.state.values import Arguments, Value


@registry.function("torch.utils.checkpoint.checkpoint")
def _checkpoint(m: Machine, arguments: Arguments, at: Located) -> Value:
    rest = arguments.tail()
    rest.keywords = {key: value for key, value in rest.keywords.items() if "reentrant" not in key}
    return _checkpointed(m, arguments.get(0, "function") or m.lost(), rest, at)


@registry.function("torch.utils.checkpoint.checkpoint_sequential")
def _sequential(m: Machine, arguments: Arguments, at: Located) -> Value:
    return m.call(
        arguments.get(0, "functions") or m.lost(), Arguments([arguments.get(2, "input") or m.lost()]), at
    )


def _checkpointed(m: Machine, function: Value, arguments: Arguments, at: Located) -> Value:
    """What the function saves is computed again. For that, a checkpoint saves its inputs."""
    since = m.tape.tick()
    result = m.call(function, arguments, at)
    backward.forget_saves(m, tensors_inside(m, [result]), since)
    node = next((data.node for _, data in tensors_inside(m, [result]) if data.node), None)
    for position, value in enumerate(arguments.values):
        for guard, data in m.tensors(value):
            if node is not None and data.kind is Kind.TENSOR and data.base.born < node.time:
                graph.save(node, guard, data, "checkpoint", node.level, arguments.nodes.get(position))
    return result
