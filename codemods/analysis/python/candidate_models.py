"""Which of the project's classes a model may have that comes in as an argument, with no caller in sight.

The evidence is the number of its outputs. A fault that such a class shows is a suspect.
"""

from __future__ import annotations

import ast
from functools import partial
from itertools import islice

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import classes, names, unresolved
from autograd_fix.analysis.python.iteration import unpack
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import ALWAYS, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Node
from autograd_fix.analysis.state.tensors import Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import Arguments, Class, Value


def call(m: Machine, callee: Data, arguments: Arguments, at: Located) -> Value:
    """As `unresolved.call`.

    Once a write depends on the result, it is also saved where a candidate saves it.
    """
    result, key, count = unresolved.call(m, callee, arguments, at), m.call_key(at), _outputs(m, at)
    is_given = callee.storage.origin is Origin.ARGUMENT and m.plan.trains
    if not is_given or count < 2 or not isinstance(result, Data) or result.node is None:
        return result
    if key not in m.plan.demanded:
        result.storage.candidate_call = key
        return result
    outputs = [views.iterated(m, result, result.base, index, at) for index in range(count)]
    is_of_class = m.guards.both(m.path, m.paths.pick(callee.base, 2, Unknown.SETTING)[0])
    for cls in _candidates(m, at):
        shown = m.remembered(cls, partial(_run, m, cls, at))
        for output, own in zip(outputs, unpack(m, shown, count, at), strict=True):
            saves = (save for _, data in m.tensors(own) for save in data.base.saves or ())
            save = next((each for each in saves if each.is_result and not each.presumed), None)
            if save is not None and isinstance(output, Data):
                parents = [(m.path, node) for node in output.nodes]
                output.node = Node(m.tape.tick(), save.node.spot, m.path, Grad.LIKELY, parents)
                output.show(Kind.TENSOR)
                again = graph.save(output.node, is_of_class, output, save.op, Grad.LIKELY, save.expression)
                again.is_result = again.is_own = True
    return m.sequence(outputs, "tuple")


def _candidates(m: Machine, at: Located) -> list[Class]:
    program, module, count = m.context.program, m.frame.module, _outputs(m, at)
    others = (
        program.context(path)
        for path in sorted(program.imports.imported(module.path))
        if "def forward(" in program.text(path)
    )
    found = (
        names.definition(m, each, unit.classes[0])
        for each in (module, *filter(None, others))
        for unit in each.forwards_returning(count)
    )
    return [cls for cls in islice(found, limits.CANDIDATE_MODELS) if isinstance(cls, Class)]


def _outputs(m: Machine, at: Located) -> int:
    statement = m.frame.statement
    is_unpacked = isinstance(statement, ast.Assign) and statement.value is at
    return (
        len(getattr(statement.targets[0], "elts", ()))
        if isinstance(statement, ast.Assign) and is_unpacked
        else 0
    )


def _run(m: Machine, cls: Class, at: Located) -> Value:
    """Its `forward` alone, on inputs of its own. The calls that it makes into the project are deferred."""
    frame = Frame(m.frame.module, ALWAYS)
    frame.called_at, frame.depth, frame.key = m.spot(at), m.frame.depth + 1, hash(id(cls.node))
    frame.is_candidate, frame.is_own, frame.allowance = True, False, 1
    m.budget.renew_calls()
    with m.stack.enter(frame, in_loops=False), m.paths.only(ALWAYS), m.mode.scope(guessing=True):
        model = classes.instantiate(m, cls, Arguments(more_keywords=m.fresh()), at)
        outputs = m.call(model, Arguments([m.fresh(Kind.TENSOR)]), at)
    m.budget.renew_calls()
    return outputs
