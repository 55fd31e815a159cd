"""Chooses the repair for a faulty write: rebind it, protect what was saved, or leave the graph."""

from __future__ import annotations

import ast
from dataclasses import replace

from autograd_fix import facts
from autograd_fix.analysis.autograd.writes import NO_NAME
from autograd_fix.analysis.driver.outcome import settled_kind
from autograd_fix.analysis.fixes import cures, out_of_place
from autograd_fix.analysis.fixes.cures import Cure, Repair
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.rules.cases import Case
from autograd_fix.analysis.safety.clones import CloneProof
from autograd_fix.analysis.safety.verdicts import Verdict
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.tape import How, Save, Write
from autograd_fix.analysis.state.tensors import Grad, Kind, Origin
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule

_IF_TAPPED = "which changes what a hook on the layer before it sees"
_CLONE_SAVED = "keep the write, and clone what is saved"
_IF_PASSED_ON = "which changes the result wherever that call returns or overwrites its input"
_PLAIN_VIEWS = "take plain views, which accept writes"
UNDER_NO_GRAD = "update the leaf under `torch.no_grad()`"


def choose(
    fault: Fault, verdict: Verdict, same_site: list[Write], keep_dtype: bool, proof: CloneProof
) -> Repair | None:
    """`same_site` are the executions of the site that have this fault."""
    write = fault.write
    assert write is not None
    verdict = replace(verdict, is_only_suspected=fault.doubt is not None)
    if fault.rule is Rule.LEAF_WRITTEN:
        return _for_leaf(write, verdict, same_site, keep_dtype)
    if fault.rule is Rule.UNBATCHED_WRITE:
        return out_of_place.batched(verdict)
    if fault.rule is Rule.SHARED_VIEW_WRITTEN:
        return _for_shared_view(fault, verdict, same_site, keep_dtype)
    is_recorded = write.recording or (not write.untracked and not write.target.level)
    if verdict.obstacle() is None and (is_recorded or not fault.saves):
        loop = write.outlived_loop
        if found := out_of_place.repair(verdict, keep_dtype):
            return found
        is_saved_before = loop is not None and all(save.node.time < loop.start for save in fault.saves)
        if is_saved_before and (hoisted := out_of_place.before_loop(verdict, write)):
            return Repair(hoisted, "clone the tensor once, before the loop", rebinds=True)
    target = write.expression
    saved = (save.expression for save in fault.saves if save.expression and _may_be_a_number(save))
    if (
        Kind.NUMBER in verdict.kinds
        and target
        and any(ast.unparse(each) == ast.unparse(target) for each in saved)
    ):
        return None  # it starts as a number, which has no `clone`
    found = protect(fault.saves, write, proof)
    if found is None and is_recorded and verdict.obstacle() and not verdict.obstacle_in_runs():
        found = out_of_place.repair(verdict, keep_dtype)
        return found and replace(found, is_proved=False, description=f"{found.description}, {_IF_TAPPED}")
    return found


def for_suspect(suspicion: Suspicion, verdict: Verdict, keep_dtype: bool, proof: CloneProof) -> Repair | None:
    """The write is rebound where that is proved safe. Otherwise what may be saved is cloned."""
    verdict = replace(verdict, is_only_suspected=True)
    is_tensor = not verdict.needs_assumption() and Kind.NUMBER not in verdict.kinds
    is_tensor |= all(save.is_result and not save.is_presumed for save in suspicion.saves)
    is_owned = verdict.obstacle() is None and suspicion.doubt is not Doubt.STATE
    if is_owned and not verdict.needs_assumption() and (found := out_of_place.repair(verdict, keep_dtype)):
        return found
    if (rows := suspicion.rows_of) is not None and isinstance(rows.node, ast.expr):
        cure = cures.IndexInstead(rows.module, rows.node, "iteration")
        return Repair([cure], _PLAIN_VIEWS) if can_index(cure) else None
    clones: list[Cure] = [
        cures.CloneExpression(save.place.module, save.expression)
        for save in suspicion.saves
        if save.expression
    ]
    if not is_tensor or len(clones) < len(suspicion.saves):
        return None
    is_proved = all(
        save.expression
        and proof.holds(
            save.place.module, save.place.node, save.expression, save.is_presumed or save.returns_an_input
        )
        for save in suspicion.saves
    )
    return _cloning(clones, is_proved)


def _cloning(clones: list[Cure], is_proved: bool) -> Repair:
    description = _CLONE_SAVED if is_proved else f"{_CLONE_SAVED}, {_IF_PASSED_ON}"
    return Repair(list(dict.fromkeys(clones)), description, is_proved=is_proved)


def _may_be_a_number(save: Save) -> bool:
    """Not where torch takes only a tensor, as in `torch.sin(x)` or `x.sin()`."""
    call = save.node.spot.node
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Attribute):
        return True
    is_only_operand = call.args == [save.expression] and syntax.root_name(call) in ("torch", "F")
    return not is_only_operand and call.func.value is not save.expression


def protect(saves: list[Save], write: Write, proof: CloneProof) -> Repair | None:
    found: list[Cure] = []
    is_proved = True
    for save in saves:
        expression = _protectable(save, write, proof)
        if expression is None:
            return None
        found.append(cures.CloneExpression(save.node.spot.module, expression))
        is_proved &= proof.holds(save.node.spot.module, save.node.spot.node, expression)
    return _cloning(found, is_proved) if found else None


def _protectable(save: Save, write: Write, proof: CloneProof) -> ast.expr | None:
    expression, data = save.expression, save.data
    if expression is None or not (settled_kind(data.base) is Kind.TENSOR or data.base.indexed_as_tensor):
        return None
    if not save.is_result:
        return expression
    if any(spot.node is expression and spot.frame is save.node.spot.frame for spot in write.spot.chain()):
        return None  # a later layer of the same call writes it
    earlier = data.produced_by
    if earlier is not None and earlier.spot.node is expression:
        # The op worked in place, so its input's other references must go on seeing later writes.
        return None if earlier.is_statement or not proof.is_safe(earlier) else expression
    return expression


def _for_leaf(write: Write, verdict: Verdict, faulty: list[Write], keep_dtype: bool) -> Repair | None:
    base = write.target.base
    assert base.leaf is not None
    made = base.leaf.spot
    is_learnt = base.is_parameter or base.grad_is_read or bool(write.target.storage.escaped)
    is_filled = write.operand_level and not write.is_update
    if is_filled and not is_learnt and isinstance(made.node, ast.Call) and _is_blank(made.node):
        return Repair([cures.CloneExpression(made.module, made.node)], "fill a clone of the leaf")
    # A presumed parameter that is only shifted by constants is being set up, whatever reads it next.
    is_set_up = write.target.grad is Grad.MAYBE and write.operand_level < Grad.LIKELY
    if _gradient_should_flow(write) and not is_set_up:
        if write.obstacle == NO_NAME or verdict.obstacle(ignoring=faulty) is not None:
            return None
        hoisted = out_of_place.before_loop(verdict, write) if write.partial else None
        return (
            Repair(hoisted, "clone the leaf before the loop", True)
            if hoisted
            else out_of_place.repair(verdict, keep_dtype)
        )
    statement = write.spot.module.around(write.spot.node)[-1].statement
    is_simple = isinstance(statement, (ast.AugAssign, ast.Expr)) or write.site.how is How.ITEM
    is_everywhere = all(
        each.target.base.leaf is not None
        or not each.recording
        or not each.level
        or each.reaches_caller
        or (each.on_state and not each.target.nodes)
        or (is_set_up and each.target.storage.origin is not Origin.LOCAL)
        for each in verdict.writes
    )
    if (
        not is_simple
        or not is_everywhere
        or (is_filled and write.result_used and not (base.is_parameter or is_set_up))
    ):
        return None
    return Repair([cures.WithoutGrad(write.spot.module, (statement,))], UNDER_NO_GRAD)


def _is_blank(made: ast.Call) -> bool:
    """A buffer to be filled, as against an input or a weight, whose own gradient someone may want."""
    is_blank = syntax.last_name(made).removesuffix("_like").removeprefix("new_") in (
        "zeros",
        "empty",
        "ones",
        "full",
    )
    return is_blank and any(keyword.arg == "requires_grad" for keyword in made.keywords)


def _gradient_should_flow(write: Write) -> bool:
    """Whether the write is a step of a computation, and not an update of the leaf."""
    if write.site.how is How.FLAG or (write.reshapes and write.target.is_view):
        return True
    if write.is_update or not write.result_used:
        return False
    if not write.is_statement and write.site.how is How.METHOD:
        return True
    base, target = write.target.base, write.expression
    if not isinstance(target, ast.Name):
        return False
    loops = (position.statement for position in write.spot.module.around(target))
    if any(isinstance(loop, ast.For) and target.id in syntax.stored_names(loop.target) for loop in loops):
        return False
    if base.is_parameter and not write.target.is_view:
        functions = [spot.frame.function for spot in write.spot.chain()]
        # An update returns nothing.
        computes = (
            bool(write.operand_level) and functions[0] is not None and functions[0].effects.returns_a_value
        )
        return computes or any(each and getattr(each.node, "name", "") == "forward" for each in functions)
    name, named_at = base.names[0] if base.names else ("", None)
    is_own_name = name == target.id and named_at is not None and named_at.frame is write.spot.frame
    return not is_own_name or base.is_parameter or (bool(write.operand_level) and not base.grad_is_read)


def _for_shared_view(fault: Fault, verdict: Verdict, faulty: list[Write], keep_dtype: bool) -> Repair | None:
    write = fault.write
    assert write is not None
    restriction = write.target.restriction
    is_expanded = restriction is not None and restriction.op == "expand"
    ignored = [each for each in faulty if is_expanded and each.obstacle != NO_NAME]
    if verdict.obstacle(ignoring=ignored) is None and (found := out_of_place.repair(verdict, keep_dtype)):
        return found
    made = fault.evidence[0][0]
    expression = made.node
    if isinstance(expression, (ast.Tuple, ast.List)):
        statement = made.module.around(expression)[-1].statement
        expression = statement.value if isinstance(statement, ast.Assign) else statement
    if (
        is_expanded
        or not isinstance(expression, ast.expr)
        or (restriction and restriction.op.endswith("hook"))
    ):
        return None
    op = restriction.op if restriction is not None else syntax.last_name(expression)
    cure = cures.IndexInstead(
        made.module, expression, op if op in ("chunk", "split", "unbind") else "iteration"
    )
    return Repair([cure], _PLAIN_VIEWS) if can_index(cure) else None


def can_index(cure: cures.IndexInstead) -> bool:
    """The new code names the tensor and the sizes more than once."""
    node = cure.expression
    if cure.op == "iteration":
        return _is_same_memory_again(node)
    if (
        not isinstance(node, ast.Call)
        or not isinstance(node.func, ast.Attribute)
        or node.func.attr != cure.op
    ):
        return False
    parts = [node.func.value, *node.args, *(keyword.value for keyword in node.keywords)]
    return all(_is_same_memory_again(part) and not isinstance(part, ast.Starred) for part in parts)


def _is_same_memory_again(node: ast.expr) -> bool:
    """`x.transpose(0, 1)` may be repeated. `x.reshape(-1)` may not, as each may be a copy of its own."""
    calls = (each for each in syntax.walk(node) if isinstance(each, ast.Call))
    methods = (each.func.attr for each in calls if isinstance(each.func, ast.Attribute))
    views = tuple(name for name in methods if (op := facts.op(f"Tensor.{name}")) and op.aliasing == "view")
    return syntax.is_repeatable(node, views)


def with_shared_no_grad(
    found: list[tuple[Case, Repair | None]],
) -> list[tuple[Case, Repair | None]]:
    """Updates that follow one another share one `with torch.no_grad():`."""
    groups: list[list[int]] = []
    last: ast.stmt | None = None
    for index, (_, repair) in enumerate(found):
        if repair is not None and isinstance(cure := repair.cures[0], cures.WithoutGrad):
            block, place = cure.module.around(cure.statements[0])[-1]
            if not (place and block[place - 1] is last):
                groups.append([])
            groups[-1].append(index)
            last = cure.statements[0]
    for group in groups:
        own = [repair for index in group if (repair := found[index][1])]
        parts = [cure for repair in own for cure in repair.cures if isinstance(cure, cures.WithoutGrad)]
        shared = replace(
            own[0], cures=[replace(parts[0], statements=tuple(cure.statements[0] for cure in parts))]
        )
        for index in group:
            found[index] = found[index][0], shared
    return found
