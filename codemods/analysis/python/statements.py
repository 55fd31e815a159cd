"""Executes statements."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from autograd_fix.analysis.autograd import grad_modes
from autograd_fix.analysis.index import effects, syntax
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.source_files import Definition
from autograd_fix.analysis.python import (
    assignments,
    classes,
    conditions,
    containers,
    functions,
    lineage,
    names,
    unresolved,
)
from autograd_fix.analysis.python.expressions import branches, closure
from autograd_fix.analysis.python.iteration import Iterations, iterations, optional_iterations, run_loop
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Class,
    Const,
    Instance,
    Items,
    Mode,
    Scalar,
    Value,
    options,
)

_EXPECTING_FAILURE = ("assertRaises", "raises")


def _expression(m: Machine, statement: ast.Expr) -> None:
    if isinstance(statement.value, ast.Constant):
        return
    before = len(m.tape.writes)
    result = m.evaluate(statement.value)
    if len(m.tape.writes) > before:
        assignments.keep_dropped_result(m, statement, m.tape.writes[before:], result)
    if m.frame.function is None and not isinstance(statement.value, ast.Call):
        unresolved.look_at(m, [result], statement)  # a notebook shows it


def _assign(m: Machine, statement: ast.Assign | ast.AnnAssign) -> None:
    if statement.value is None:
        return
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    since = m.tape.tick()
    is_flag = type(targets[0]) is ast.Subscript and _sets_a_flag(targets, statement.value)
    value = m.flag(statement.value) if is_flag else m.evaluate(statement.value)
    m.stack.frame.value_times = since, m.tape.tick()
    for target in targets:
        assignments.assign(m, target, value)


def _sets_a_flag(targets: Sequence[ast.expr], value: ast.expr) -> bool:
    """As `options["inplace"] = True` does."""
    key = getattr(targets[0], "slice", None)
    return len(targets) == 1 and getattr(key, "value", None) == "inplace" and syntax.is_true(value)


def _if(m: Machine, statement: ast.If) -> None:
    is_check = len(statement.body) == 1 and isinstance(statement.body[0], ast.Raise) and not statement.orelse
    path, live = m.paths.running, m.stack.frame.live
    arms = partial(m.execute, statement.body), partial(m.execute, statement.orelse)
    branches(m, statement.test, *arms, has_else=bool(statement.orelse))
    if is_check and m.path and m.frame.raised is None:
        # Nothing was assigned, so the failed paths need not be kept apart.
        m.paths.rejoin(path)
        m.frame.live = live


def _only_initialises(m: Machine, loop: ast.For) -> bool:
    """A constructor's loop over its modules, to set their weights.

    It builds nothing, and is not under study.
    """
    module = m.frame.module
    if not m.mode.constructing or not syntax.last_name(loop.iter).endswith("modules"):
        return False
    if not m.plan.is_entry and module.outline.has(loop, Mark.WRITE) and m.plan.is_studied(module, loop):
        return False
    return effects.only_sets_weights(loop)


def _for(m: Machine, statement: ast.For) -> None:
    if _only_initialises(m, statement):
        return

    def iterate(item: Value) -> Guard:
        m.assign(statement.target, item)
        m.execute(statement.body)
        return NEVER

    _finish_loop(
        m,
        statement,
        run_loop(m, statement, iterations(m, m.evaluate(statement.iter), statement.iter), iterate),
    )


def _while(m: Machine, statement: ast.While) -> None:
    def iterate(_: Value) -> Guard:
        ended = m.paths.restrict(conditions.test(m, statement.test))
        m.execute(statement.body)
        return ended

    found = Iterations([(ALWAYS, NONE) for _ in optional_iterations(m, statement)], exact=False)
    broken = run_loop(m, statement, found, iterate)
    if m.path and syntax.dotted(statement.test) and isinstance(emptied := m.evaluate(statement.test), Items):
        containers.clear(m, emptied)  # `while items` ends only so
    _finish_loop(m, statement, broken)


def _finish_loop(m: Machine, statement: ast.For | ast.While, broken: Guard) -> None:
    m.execute(statement.orelse)
    m.paths.rejoin(broken)


def _jump(m: Machine, statement: ast.Break | ast.Continue) -> None:
    if m.stack.loops and m.stack.loops[-1].spot.frame is m.frame:
        loop = m.stack.loops[-1]
        if isinstance(statement, ast.Break):
            loop.broken = m.guards.either(loop.broken, m.paths.stop())
        else:
            loop.continued = m.guards.either(loop.continued, m.paths.stop())


def _return(m: Machine, statement: ast.Return) -> None:
    value = NONE if statement.value is None else m.evaluate(statement.value)
    m.frame.returns.append((m.path, value))
    _leave(m)


def _leave(m: Machine) -> None:
    if m.frame.raised is None:
        live = m.guards.without(m.frame.live, m.path)
        m.frame.live = m.frame.live if m.guards.is_intricate(live) else live
    m.paths.stop()


def _raise(m: Machine, statement: ast.Raise) -> None:
    if isinstance(statement.exc, ast.Call):
        escape(m, [m.evaluate(each) for each in statement.exc.args if isinstance(each, ast.Name)], statement)
    if m.frame.raised is not None:
        m.frame.raised = m.guards.either(m.frame.raised, m.path)
    _leave(m)


def _with(m: Machine, statement: ast.With) -> None:
    with m.mode.scope():
        managers = []
        for item in statement.items:
            managers.append(m.evaluate(item.context_expr))
            entered = _enter_context(m, managers[-1], item.context_expr)
            if item.optional_vars is not None:
                m.assign(item.optional_vars, entered)
        m.execute(statement.body)
        for manager in reversed(managers) if m.path else ():
            if isinstance(manager, Instance) and (leave := lineage.method(m, manager.cls, "__exit__")):
                functions.call(m, leave, Arguments([manager, NONE, NONE, NONE]), statement)


def _enter_context(m: Machine, manager: Value, node: ast.expr) -> Value:
    if not any(isinstance(option, Mode) for option in options(manager)):
        manager = _by_name(node) or manager
    m.mode.enter(manager)
    if isinstance(manager, Instance) and (enter := lineage.method(m, manager.cls, "__enter__")):
        classes.build(m, manager)
        m.mode.enter(grad_modes.set_by(enter))
        return functions.call(m, enter, Arguments([manager]), node, needed=True)
    return m.lost() if isinstance(manager, Mode) else manager


def _by_name(manager: ast.expr) -> Mode | None:
    """A wrapper that was not followed. Either guess only makes a fix rarer or more careful."""
    name = syntax.last_name(manager)
    if name.startswith(_EXPECTING_FAILURE) or name == "allow_mutation_on_saved_tensors":
        return Mode(tolerates_writes=True)
    if "no_grad" in name or "inference_mode" in name:
        return Mode(grad=False)
    is_disabled = isinstance(manager, ast.Call) and any(
        getattr(k.value, "value", 1) is False for k in manager.keywords
    )
    return Mode(autocast=True) if "autocast" in name and not is_disabled else None


def _try(m: Machine, statement: ast.Try) -> None:
    frame, entered = m.frame, m.path
    outer, frame.raised = frame.raised, NEVER
    frame.guarded = statement.body[0] if statement.handlers and len(statement.body) == 1 else None
    for inner in statement.body:
        if m.path and statement.handlers:
            frame.raised = m.guards.either(frame.raised or NEVER, m.paths.restrict(m.guards.decision()))
        before, writes = dict(frame.variables), len(m.tape.writes)
        m.execute([inner])
        if statement.handlers and any(write.spot.frame is not frame for write in m.tape.writes[writes:]):
            # A callee may raise after it wrote, and the handler then sees the variables as they were.
            names_read = {name for handler in statement.handlers for name in syntax.loaded_names(handler)}
            names_read |= syntax.stored_names(inner)
            unresolved.look_at(m, [before[name] for name in sorted(names_read & before.keys())], inner)
    raised = frame.raised or NEVER
    frame.raised = NEVER if statement.finalbody else outer
    m.execute(statement.orelse)
    left = m.path
    picks = m.guards.one_of(len(statement.handlers))
    for handler, pick in zip(statement.handlers, picks, strict=False):
        handled = m.paths.run(m.guards.both(raised, pick), partial(_handle, m, handler))
        left = m.guards.either(left, handled)
    frame.raised = outer
    m.paths.rejoin(entered)
    m.execute(statement.finalbody)
    m.resume(m.guards.both(m.path, left))


def _handle(m: Machine, handler: ast.ExceptHandler) -> None:
    if handler.name:
        names.store(m, handler.name, Scalar())
    m.execute(handler.body)


def _match(m: Machine, statement: ast.Match) -> None:
    def run(case: ast.match_case) -> None:
        for part in ast.walk(case.pattern):
            if name := getattr(part, "name", None) or getattr(part, "rest", None):
                escape(m, [subject], statement)
                names.store(m, name, m.lost())
        if case.guard is not None:
            conditions.test(m, case.guard)
        m.execute(case.body)

    subject = m.evaluate(statement.subject)
    picks = m.guards.one_of(len(statement.cases) + 1)
    left = m.guards.both(m.path, picks[-1])
    for case, pick in zip(statement.cases, picks, strict=False):
        left = m.guards.either(left, m.paths.run(m.guards.both(m.path, pick), partial(run, case)))
    m.resume(left)


def _define(m: Machine, statement: Definition | ast.ClassDef) -> None:
    frame = m.frame
    if frame.function is None and not _has_computed_defaults(statement):
        value = names.definition(m, frame.module, statement)
    elif isinstance(statement, ast.ClassDef):
        value = Class(statement, frame.module, frame)
        m.stack.closures.append(value)
    else:
        value = closure(m, statement)
    names.store(m, statement.name, value)


def _has_computed_defaults(statement: Definition | ast.ClassDef) -> bool:
    return not isinstance(statement, ast.ClassDef) and any(
        isinstance(d, ast.Name) for d in statement.args.defaults
    )


def _import(m: Machine, statement: ast.Import | ast.ImportFrom) -> None:
    if m.frame.function is not None:  # a module's own imports are looked up when they are used
        for name, value in names.imported(m, m.frame.module, statement):
            names.store(m, name, value)


def _declare(m: Machine, statement: ast.Global | ast.Nonlocal) -> None:
    frame = m.frame
    frame.outer_names |= frozenset(statement.names)
    if isinstance(statement, ast.Global):
        frame.global_names |= frozenset(statement.names)


def _delete(m: Machine, statement: ast.Delete) -> None:
    for target in statement.targets:
        if isinstance(target, ast.Name):
            names.store(m, target.id, Const(None))
        elif isinstance(target, ast.Subscript):
            containers.delete(m, m.evaluate(target.value), m.evaluate(target.slice))


def _assert(m: Machine, statement: ast.Assert) -> None:
    if m.tape.writes:  # all that it can do is read
        switch = m.frame.switch
        conditions.test(m, statement.test)
        m.frame.switch = switch


EXECUTORS: dict[type[ast.stmt], Callable[[Machine, Any], None]] = {
    ast.Expr: _expression,
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: assignments.augmented,
    ast.If: _if,
    ast.For: _for,
    ast.AsyncFor: _for,
    ast.While: _while,
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.Return: _return,
    ast.Raise: _raise,
    ast.With: _with,
    ast.AsyncWith: _with,
    ast.Try: _try,
    getattr(ast, "TryStar", ast.Try): _try,
    ast.Match: _match,
    ast.FunctionDef: _define,
    ast.AsyncFunctionDef: _define,
    ast.ClassDef: _define,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.Global: _declare,
    ast.Nonlocal: _declare,
    ast.Delete: _delete,
    ast.Assert: _assert,
}
