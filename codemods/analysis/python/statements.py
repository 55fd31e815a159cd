"""Executes statements."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from autograd_fix.analysis.autograd import grad_modes
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Definition
from autograd_fix.analysis.python import (
    assignments,
    classes,
    conditions,
    containers,
    functions,
    names,
    unresolved,
)
from autograd_fix.analysis.python.expressions import branches, closure
from autograd_fix.analysis.python.iteration import Turns, optional_turns, run_loop, turns
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import keep
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Class,
    Const,
    Instance,
    Mode,
    Scalar,
    Value,
    options,
)


def _expression(m: Machine, statement: ast.Expr) -> None:
    if isinstance(statement.value, ast.Constant):
        return
    before = len(m.writes)
    result = m.evaluate(statement.value)
    if len(m.writes) > before:
        assignments.keep_dropped_result(m, statement, m.writes[before:], result)
    if m.frame.function is None and not isinstance(statement.value, ast.Call):
        unresolved.look_at(m, [result], statement)  # a notebook shows it


def _assign(m: Machine, statement: ast.Assign | ast.AnnAssign) -> None:
    if statement.value is None:
        return
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    since = m.tick()
    is_flag = syntax.is_true(statement.value) and len(targets) == 1 and _is_flag_key(targets[0])
    value = m.flag(statement.value) if is_flag else m.evaluate(statement.value)
    m.value_times = since, m.tick()
    for target in targets:
        m.assign(target, value)


def _is_flag_key(target: ast.expr) -> bool:
    return isinstance(target, ast.Subscript) and getattr(target.slice, "value", None) == "inplace"


def _if(m: Machine, statement: ast.If) -> None:
    path, live = m.path, m.frame.live
    branches(
        m,
        statement.test,
        lambda: m.execute(statement.body),
        lambda: m.execute(statement.orelse),
        bool(statement.orelse),
    )
    is_check = len(statement.body) == 1 and isinstance(statement.body[0], ast.Raise) and not statement.orelse
    if is_check and m.path and m.frame.raised is None:
        m.path, m.frame.live = path, live  # nothing was assigned, so the failed paths need not be kept apart


def _for(m: Machine, statement: ast.For) -> None:
    def turn(item: Value) -> Guard:
        m.assign(statement.target, item)
        m.execute(statement.body)
        return NEVER

    _finish_loop(
        m, statement, run_loop(m, statement, turns(m, m.evaluate(statement.iter), statement.iter), turn)
    )


def _while(m: Machine, statement: ast.While) -> None:
    def turn(_: Value) -> Guard:
        path = m.path
        m.path = conditions.test(m, statement.test)
        ended = m.guards.without(path, m.path)
        m.execute(statement.body)
        return ended

    found = Turns([(ALWAYS, NONE) for _ in optional_turns(m)], exact=False)
    _finish_loop(m, statement, run_loop(m, statement, found, turn))


def _finish_loop(m: Machine, statement: ast.For | ast.While, broken: Guard) -> None:
    m.execute(statement.orelse)
    m.path = m.guards.either(m.path, broken)


def _jump(m: Machine, statement: ast.Break | ast.Continue) -> None:
    if m.loops and m.loops[-1].spot.frame is m.frame:
        loop = m.loops[-1]
        if isinstance(statement, ast.Break):
            loop.broken = m.guards.either(loop.broken, m.path)
        else:
            loop.continued = m.guards.either(loop.continued, m.path)
        m.path = NEVER


def _return(m: Machine, statement: ast.Return) -> None:
    value = NONE if statement.value is None else m.evaluate(statement.value)
    m.frame.returns.append((m.path, value))
    _leave(m)


def _leave(m: Machine) -> None:
    if m.frame.raised is None:
        live = m.guards.without(m.frame.live, m.path)
        m.frame.live = m.frame.live if m.guards.is_intricate(live) else live
    m.path = NEVER


def _raise(m: Machine, statement: ast.Raise) -> None:
    if isinstance(statement.exc, ast.Call):
        keep(m, [m.evaluate(each) for each in statement.exc.args if isinstance(each, ast.Name)], statement)
    if m.frame.raised is not None:
        m.frame.raised = m.guards.either(m.frame.raised, m.path)
    _leave(m)


def _with(m: Machine, statement: ast.With) -> None:
    saved = m.recording, m.autocast
    for item in statement.items:
        manager = m.evaluate(item.context_expr)
        if not any(isinstance(option, Mode) for option in options(manager)):
            manager = _by_name(item.context_expr) or manager
        grad_modes.enter(m, manager)
        if isinstance(manager, Instance) and (enter := classes.method(m, manager.cls, "__enter__")):
            classes.build(m, manager)
            if "no_grad(" in (text := enter.module.text_of(enter.node)) or "set_grad_enabled(False" in text:
                m.recording = False
            manager = functions.call(m, enter, Arguments([manager]), item.context_expr, needed=True)
        if item.optional_vars is not None:
            m.assign(item.optional_vars, m.lost() if isinstance(manager, Mode) else manager)
    m.execute(statement.body)
    m.recording, m.autocast = saved


def _by_name(manager: ast.expr) -> Mode | None:
    """A wrapper that was not followed. Either guess only makes a fix rarer or more careful."""
    name = syntax.last_name(manager)
    if "no_grad" in name or "inference_mode" in name:
        return Mode(grad=False)
    is_disabled = isinstance(manager, ast.Call) and any(
        getattr(k.value, "value", 1) is False for k in manager.keywords
    )
    return Mode(autocast=True) if "autocast" in name and not is_disabled else None


def _try(m: Machine, statement: ast.Try) -> None:
    frame, entered = m.frame, m.path
    outer, frame.raised = frame.raised, NEVER
    for inner in statement.body:
        if m.path and statement.handlers:
            fails = m.guards.both(m.path, m.guards.decision())
            frame.raised, m.path = (
                m.guards.either(frame.raised or NEVER, fails),
                m.guards.without(m.path, fails),
            )
        before, writes = dict(frame.variables), len(m.writes)
        m.execute([inner])
        if statement.handlers and any(write.spot.frame is not frame for write in m.writes[writes:]):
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
        m.path = m.guards.both(raised, pick)
        if handler.name:
            names.store(m, handler.name, Scalar())
        m.execute(handler.body)
        left = m.guards.either(left, m.path)
    frame.raised = outer
    m.path = entered
    m.execute(statement.finalbody)
    m.path = m.guards.both(m.path, left)


def _match(m: Machine, statement: ast.Match) -> None:
    subject, path = m.evaluate(statement.subject), m.path
    picks = m.guards.one_of(len(statement.cases) + 1)
    left = m.guards.both(path, picks[-1])
    for case, pick in zip(statement.cases, picks, strict=False):
        m.path = m.guards.both(path, pick)
        for part in ast.walk(case.pattern):
            if name := getattr(part, "name", None) or getattr(part, "rest", None):
                keep(m, [subject], statement)
                names.store(m, name, m.lost())
        if case.guard is not None:
            conditions.test(m, case.guard)
        m.execute(case.body)
        left = m.guards.either(left, m.path)
    m.path = left


def _define(m: Machine, statement: Definition | ast.ClassDef) -> None:
    frame = m.frame
    if frame.function is None and not _has_computed_defaults(statement):
        value = names.definition(m, frame.module, statement)
    elif isinstance(statement, ast.ClassDef):
        value = Class(statement, frame.module, frame)
        m.closures.append(value)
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
    if m.writes:  # all that it can do is read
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
