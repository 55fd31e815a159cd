"""Puts findings into words."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis.fixes import cures
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.rules.verdicts import Verdict
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.tape import Fault, How, Save, Write
from autograd_fix.findings import Related
from autograd_fix.rules import Rule

_MAX_SAVES_SHOWN = 3
_OPERATORS = {
    "mul": "*", "rmul": "*", "imul": "*=", "truediv": "/", "rtruediv": "/", "itruediv": "/=", "pow": "**",
    "rpow": "**", "ipow": "**=", "matmul": "@", "getitem": "indexing",
}  # fmt: skip
_STALE_STEP_CHOICES = (
    "Either compute the forward again after the update, so that the later loss sees the new weights, or"
    " move the update after the last backward and keep the other loss's gradient out of it"
)
_CARRIED_CHOICES = (
    "Either detach the carried value, which keeps it and stops the gradient at the turn's border, or reset"
    " it each turn, or run one backward after the loop"
)
_REPLICA = (
    "a second forward through `DistributedDataParallel` broadcasts the buffers that the first one saved."
    " That breaks the backward in torch 2.11 and older; pass `broadcast_buffers=False`"
    " (`forward_sync_buffers=False` from 2.13), or run one forward on both inputs"
)


def warning(verdict: Verdict) -> str:
    site = verdict.site
    if site.how is How.FLAG:
        return "`inplace=True` overwrites the input, which autograd may have saved"
    target = _target(verdict.writes[0])
    if site.how is How.ITEM:
        return f"item assignment overwrites part of {target} in place"
    if site.how is How.OUT:
        return f"`out=` overwrites {target} in place"
    return f"{_action(verdict.writes[0])} overwrites {target} in place"


def _target(write: Write) -> str:
    return "its input" if write.expression is None else f"`{syntax.brief(write.expression)}`"


def _action(write: Write) -> str:
    node = write.spot.node
    if isinstance(node, ast.AugAssign):
        return "`{}`".format(ast.unparse(ast.AugAssign(ast.Name("_"), node.op, ast.Name("_"))).split()[1])
    if write.site.how is How.ITEM:
        return "item assignment"
    if write.site.how is How.OUT:
        return "`out=`"
    if write.flag is not None or (write.site.how is How.OTHER and write.recording):
        return f"`{write.op}` with `inplace=True`"
    return f"`{write.op}`"


def op_name(save: Save) -> str:
    name = (
        _OPERATORS.get(save.op, save.op)
        if isinstance(save.node.spot.node, ast.BinOp | ast.AugAssign | ast.Subscript)
        else save.op
    )
    return name if " " in name or name == "indexing" else f"`{name}`"


def error(fault: Fault, remedy: str | None) -> str:
    if fault.rule is Rule.DDP_DOUBLE_FORWARD:
        return _REPLICA
    if fault.rule in (Rule.STALE_STEP, Rule.CARRIED_GRAPH, Rule.FREED_GRAPH):
        return _of_training(fault)
    assert fault.write is not None
    advice = remedy or "no safe fix is known: " + _advice(fault)
    return f"{_of_write(fault, fault.write)}; {advice}"


def _of_write(fault: Fault, write: Write) -> str:
    action, target = _action(write), _target(write)
    if fault.rule is Rule.LEAF_WRITTEN:
        what = "a view of a leaf" if write.target.is_view else "a leaf"
        return f"{action} writes to {target}, {what} that requires grad"
    if fault.rule is Rule.SHARED_VIEW_WRITTEN:
        restriction = write.target.restriction
        if restriction is None:
            return f"{action} overwrites {target} while views that it was split into are still in use"
        if restriction.op == "expand":
            return f"{action} writes to {target}, an expanded tensor whose elements share memory"
        return f"{action} writes to {target}, one of several views made at once, which autograd refuses"
    if not fault.saves:
        return f"{action} in `backward` overwrites {target}, a saved tensor that the rest of the graph shares"
    where = " on a GPU" if all(save.on_gpu for save in fault.saves) else ""
    text = f"{action} overwrites {target}, which {op_name(fault.saves[0])} saved for the backward pass{where}"
    if fault.rule is Rule.UNTRACKED_WRITE:
        return f"{text}, and torch does not notice: the gradient is wrong"
    return f"{text} in this loop" if fault.rule is Rule.SLICE_OVERWRITTEN_IN_LOOP else text


def _advice(fault: Fault) -> str:
    if fault.rule is Rule.LEAF_WRITTEN:
        return "use `torch.no_grad()` to update the leaf, or work on a clone if gradient should flow"
    if fault.rule is Rule.SHARED_VIEW_WRITTEN:
        return "write to a clone, or take the view by indexing"
    return "make the write out of place, or clone the tensor where it is saved"


def _of_training(fault: Fault) -> str:
    is_on_backward = fault.backward is not None and fault.spot is fault.backward.spot
    changes = "may change" if fault.suspect else "changes"
    silent = ", and torch does not notice" if fault.write is not None and fault.write.untracked else ""
    if fault.rule is Rule.FREED_GRAPH:
        text = (
            "this backward goes through a graph that an earlier backward freed. Either keep the graph with"
            " `retain_graph=True` on the first, or detach what the losses share, or send their sum backward"
        )
    elif fault.rule is Rule.STALE_STEP:
        text = (
            f"this update {changes} weights that a later backward still needs{silent}. {_STALE_STEP_CHOICES}"
        )
    elif is_on_backward:
        text = f"this backward reaches a graph that an earlier turn of the loop freed. {_CARRIED_CHOICES}"
    else:
        text = f"this update {changes} weights in a graph that is carried into the next turn{silent}."
        text += f" {_CARRIED_CHOICES}"
    return text if fault.cure is None or fault.suspect else f"{text}. The unsafe fix: {of_cure(fault.cure)}"


def of_cure(cure: cures.Cure) -> str:
    if isinstance(cure, cures.Detach):
        return "detach " + " and ".join(f"`{path}`" for path, _ in cure.places)
    if isinstance(cure, cures.Recompute):
        names = sorted({name for statement in cure.statements for name in syntax.stored_names(statement)})
        return (
            "compute " + (" and ".join(f"`{name}`" for name in names) or "the forward") + " after the update"
        )
    return "pass `retain_graph=True` to the first backward"


def evidence(fault: Fault) -> tuple[Related, ...]:
    found = [Related(spot.module.path, spot.node.lineno, text) for spot, text in _evidence(fault)]
    if (
        fault.write is not None
        and fault.write.flag is not None
        and fault.write.flag.node is not fault.spot.node
    ):
        flag = fault.write.flag
        found.append(Related(flag.module.path, flag.node.lineno, "`inplace` is turned on here"))
    if fault.backward is not None and fault.backward.spot is not fault.spot:
        spot = fault.backward.spot
        found.append(Related(spot.module.path, spot.node.lineno, "this backward needs the old values"))
    return tuple(dict.fromkeys(found))


def _evidence(fault: Fault) -> Iterator[tuple[Spot, str]]:
    is_weights = fault.rule in (Rule.STALE_STEP, Rule.CARRIED_GRAPH)
    shown = list({save.node.spot.node: save for save in fault.saves}.values())[:_MAX_SAVES_SHOWN]
    for save in shown:
        what = "the weights" if is_weights else "its result" if save.is_result else _operand(save)
        spot = save.node.spot
        if _is_written_out(spot):
            yield spot, f"{op_name(save)} saved {what} here"
        callers = [] if fault.backward is None or not is_weights else list(spot.chain())[1:]
        shared = {each.frame for each in fault.spot.chain()}
        forward = next((each for each in callers if each.frame in shared), None)
        if forward is not None and spot.frame not in shared and _is_written_out(forward):
            yield forward, "in this forward"
    yield from fault.evidence
    if fault.write is not None and not is_weights:
        yield from _aliases(fault.write, shown)


def _is_written_out(spot: Spot) -> bool:
    """A root's call stands on its definition, as no call is in sight."""
    return not isinstance(spot.node, syntax.DEFINITIONS)


def _operand(save: Save) -> str:
    return "it" if save.expression is None else f"`{syntax.brief(save.expression)}`"


def _aliases(write: Write, saves: list[Save]) -> Iterator[tuple[Spot, str]]:
    """How the written name came to hold what was saved under another."""
    own = None if write.expression is None else syntax.root_name(write.expression)
    lines = {(save.node.spot.module, save.node.spot.node.lineno) for save in saves}
    names = write.target.base.names
    for name, spot in names[1:] if names and names[0][1].frame is write.spot.frame else names:
        is_new = (spot.module, spot.node.lineno) not in lines and spot.node.lineno != write.spot.node.lineno
        if (
            is_new
            and saves
            and (name == own or any(s.expression and syntax.root_name(s.expression) == name for s in saves))
        ):
            yield spot, f"`{name}` refers to the same memory"
    saved_in = {each.frame for save in saves[:1] for each in save.node.spot.chain()}
    for inner, call in zip(write.spot.chain(), list(write.spot.chain())[1:], strict=False):
        if saves and inner.frame not in saved_in and _is_written_out(call):
            yield call, "the tensor is passed on here"
