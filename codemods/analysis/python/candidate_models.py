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
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import ALWAYS, Guard, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data, Origin
from autograd_fix.analysis.state.values import Arguments, Class, Value


def call(m: Machine, callee: Data, arguments: Arguments, at: Located) -> Value:
    """As `unresolved.call`, and beside that each candidate, once a write depends on the result."""
    result, key = unresolved.call(m, callee, arguments, at), m.call_key(at)
    if (
        callee.storage.origin is not Origin.ARGUMENT
        or not m.plan.trains
        or _outputs(m, at) < 2
        or not isinstance(result, Data)
    ):
        return result
    if key not in m.plan.demanded:
        result.storage.candidate_call = key
        return result
    candidates = _candidates(m, at)
    picks = m.paths.pick(callee.base, len(candidates) + 1, Unknown.SETTING)
    found: list[tuple[Guard, Value]] = [(picks[-1], result)]
    for cls in m.paths.visit(
        (m.guards.both(m.path, pick), cls) for pick, cls in zip(picks, candidates, strict=False)
    ):
        frame = Frame(m.frame.module, m.path)
        frame.called_at, frame.depth, frame.key = m.spot(at), m.frame.depth + 1, key
        frame.is_candidate, frame.is_own, frame.allowance = True, False, 1
        m.budget.renew_calls()
        with m.stack.enter(frame):
            model = m.remembered((callee.base, cls), partial(_built, m, cls, at))
            found.append((m.path, m.call(model, arguments, at)))
    m.budget.renew_calls()
    return m.join(found)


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


def _built(m: Machine, cls: Class, at: Located) -> Value:
    with m.paths.only(ALWAYS):
        return classes.instantiate(m, cls, Arguments(more_keywords=m.fresh()), at)
