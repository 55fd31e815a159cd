"""The cures of a graph that is carried into a later iteration. Each changes what is trained."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis.fixes import cures, schedule
from autograd_fix.analysis.fixes.cures import Cure, Repair
from autograd_fix.analysis.fixes.schedule import StaleUse
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Use
from autograd_fix.analysis.suspect.values import Call

_STARTS_OF_A_TOTAL = ("zeros", "tensor", "zeros_like")


def repairs(use: StaleUse, program: Program) -> Iterator[Repair]:
    if not use.holders or use.holder_frame is None or not use.was_sent_backward:
        return
    module, here = use.holder_frame.module, schedule.statement_of(use.holder_frame)
    names, needless = cures.listed(list(use.holders)), _needless_retention(use.backward)
    stores = [store for path in use.holders for store in _additions(program, module, path)]
    if stores and use.is_checked_by_a_run:
        yield Repair(
            [*stores, *needless], f"detach what is added to {names}", keeps_gradients=False, may_freeze=False
        )
    if stores and "list" not in use.holders.values():
        return  # what is cut off later would be trained only when it is new
    loop = loop_around(module, here)
    if loop is not None and (constant := _before_the_loop(module, loop, use)):
        yield Repair([*constant, *needless], f"compute {names} without a graph", keeps_gradients=False)
    elif anchor := _end_of_the_update(module, loop, here, use):
        lines = {path: _reset(module, path, shape, loop, use) for path, shape in use.holders.items()}
        found: list[Cure] = [cures.InsertAfter(module, anchor, line) for line in lines.values() if line]
        if len(found) != 1 or len(lines) != 1:
            found = [cures.Detach(module, tuple(use.holders.items()), anchor, after=True)]
        verb = "detach" if isinstance(found[0], cures.Detach) else "reset"
        yield Repair([*found, *needless], f"{verb} {names} after each update", keeps_gradients=False)


def loop_around(module: Module, statement: ast.stmt) -> ast.For | ast.AsyncFor | ast.While | None:
    for position in module.around(statement)[-2::-1]:
        if isinstance(position.statement, syntax.LOOPS):
            return position.statement
        if isinstance(position.statement, syntax.DEFINITIONS):
            break
    return None


def _before_the_loop(module: Module, loop: ast.stmt, use: StaleUse) -> list[Cure]:
    """For holders that the loop never assigns, and that are so meant as constants."""
    assigned = module.assigned_in(loop)
    if any(
        path in assigned or not path.isidentifier() or shape == "list" for path, shape in use.holders.items()
    ):
        return []
    made = [
        each
        for each in schedule.statements_beside(module, loop)
        if not use.holders.keys().isdisjoint(
            name for part in syntax.heads(each) for name in syntax.stored_names(part)
        )
    ]
    if (
        len(made) == 1
        and isinstance(made[0], ast.Assign)
        and syntax.stored_names(made[0]) == set(use.holders)
    ):
        readers = schedule.between(module, made[0], loop)
        if not any(syntax.loaded_names(each) & set(use.holders) for each in readers):
            return [cures.WithoutGrad(module, (made[0],))]
    return [cures.Detach(module, tuple(use.holders.items()), loop, after=False)]


def _end_of_the_update(
    module: Module, loop: ast.stmt | None, here: ast.stmt, use: StaleUse
) -> ast.stmt | None:
    """The last statement of the iteration, or of the branch in which a backward runs now and then."""
    place = schedule.meeting(use.cause, use.backward)
    if loop is None:
        is_earlier = place is not None and place.module is module and place.first.lineno < here.lineno
        first = place.first if place is not None and is_earlier else here
        block, index = module.around(first)[-1]
        steps = (each for each in block[index:] if schedule.stepped_by(each) is not None)
        return next(steps, first)
    around = module.around(here)
    inner = around[[each.statement for each in around].index(loop) + 1 :]
    is_occasional = len(inner) > 1 and isinstance(inner[0].statement, ast.If)
    last = inner[is_occasional].block[-1]
    return None if isinstance(last, (ast.Break, ast.Continue, ast.Return)) else last


def _reset(module: Module, path: str, shape: str, loop: ast.stmt | None, use: StaleUse) -> str | None:
    """The line that starts a total or a list of losses afresh, if nothing reads it after the loop."""
    beside = schedule.statements_beside(module, loop) if loop is not None else []
    after = (each for each in beside if loop is not None and syntax.start(each) >= syntax.end(loop))
    if loop is None or not path.isidentifier() or any(path in syntax.loaded_names(each) for each in after):
        return None
    starts = [
        each.value
        for each in beside
        if isinstance(each, ast.Assign)
        and syntax.dotted(each.targets[0]) == path
        and each.lineno < loop.lineno
    ]
    start = starts[-1] if starts else None
    if shape == "list":
        return f"{path}.clear()" if isinstance(start, ast.List) and not start.elts else None
    is_zero = isinstance(start, ast.Constant) or (start and syntax.last_name(start) in _STARTS_OF_A_TOTAL)
    is_the_loss = path in syntax.loaded_names(use.backward.node) and _is_summed(path, loop)
    return f"{path} = {ast.unparse(start)}" if start and is_zero and is_the_loss else None


def _is_summed(name: str, loop: ast.stmt) -> bool:
    for each in syntax.own_statements([loop]):
        if isinstance(each, (ast.Assign, ast.AugAssign)) and name in syntax.stored_names(each):
            return isinstance(getattr(each, "op", None) or getattr(each.value, "op", None), ast.Add)
    return False


def _additions(program: Program, module: Module, path: str) -> list[Cure]:
    """A `detach` for each value that is appended to a store, or joined to it with `cat`."""
    name = path.rpartition(".")[2]
    paths = [module.path] if name == path else program.reach.alongside(module.path, program.files_with(name))
    found: list[Cure] = []
    for user in filter(None, map(program.context, paths)) if name.isidentifier() else ():
        for use in user.uses(name):
            found += (cures.DetachExpression(user, each) for each in _added_by(use))
    return list(dict.fromkeys(found))


def _added_by(use: Use) -> list[ast.expr]:
    for call in syntax.calls_in(use.statement):
        first = next(iter(call.args), None)
        if call.func is use.parent and syntax.last_name(call) == "append" and first is not None:
            return [] if isinstance(first, (ast.Tuple, ast.List)) else [first]
        is_joined = syntax.last_name(call) in ("cat", "concat") and first is use.parent
        targets = syntax.targets(use.statement) if isinstance(use.statement, ast.Assign) else ()
        if is_joined and any(syntax.dotted(each) == syntax.dotted(use.node) for each in targets):
            return [each for each in getattr(first, "elts", ()) if each is not use.node]
    return []


def _needless_retention(backward: Call) -> list[Cure]:
    """`retain_graph=True` only served the carried graph, if no other backward shares this one's."""
    call, statement = backward.node, schedule.statement_of(backward)
    others = (each for each in schedule.statements_beside(backward.module, call) if each is not statement)
    if not isinstance(call, ast.Call) or any(map(schedule.runs_backward, others)):
        return []
    is_on = any(each.arg == "retain_graph" and syntax.is_true(each.value) for each in call.keywords)
    is_in_its_loop = loop_around(backward.module, statement) is not None
    return [cures.SetKeyword(backward.module, call, "retain_graph", None)] if is_on and is_in_its_loop else []
