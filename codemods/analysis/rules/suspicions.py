"""The message and the evidence of a suspect that a def-use pass found."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.analysis.suspect.values import Call, Save
from autograd_fix.findings import Related
from autograd_fix.rules import Rule


def describe(suspicion: Suspicion) -> str:
    event, rule = suspicion.event, suspicion.rule
    if rule.is_of_training:
        return wording.stale(rule, is_freed=event.frees, is_sure=False)
    assert event.target is not None
    action, target = wording.spelt(event.place.node), f"`{syntax.brief(event.target)}`"
    if rule is Rule.SHARED_VIEW_WRITTEN:
        return f"{action} writes to {target}, one of several views made at once"
    save = suspicion.saves[0]
    saved = "may have saved" if save.is_presumed else "saved"
    where = " in this loop" if rule is Rule.SLICE_OVERWRITTEN_IN_LOOP else ""
    return f"{action} overwrites {target}, which {_saver(save)} {saved} for backward{where}"


def related(suspicion: Suspicion, place: Call) -> tuple[Related, ...]:
    found = (
        Related(each.module.path, each.node.lineno, text)
        for each, text in _evidence(suspicion)
        if each.node is not place.node
    )
    return tuple(dict.fromkeys(found))


def _evidence(suspicion: Suspicion) -> Iterator[tuple[Call, str]]:
    event, is_of_training = suspicion.event, suspicion.rule.is_of_training
    for save in list({save.place.node: save for save in suspicion.saves}.values())[: wording.SAVES_SHOWN]:
        if is_of_training:
            yield save.place, "this forward ran before the " + ("first backward" if event.frees else "step")
        else:
            operand = "the tensor" if save.expression is None else f"`{syntax.brief(save.expression)}`"
            yield save.place, f"{_saver(save)} saved {'its result' if save.is_result else operand} here"
    if suspicion.rows_of is not None:
        yield suspicion.rows_of, "this loop goes over the rows of a tensor, which torch lets nobody write to"
    if event.frees:
        yield event.place, "this backward freed the graph"
    yield from ((step, "this step updates the weights") for step in suspicion.steps)
    if suspicion.backward is not None:
        yield suspicion.backward, "this backward needs the old values"
        if event.place.caller != suspicion.backward.caller and is_of_training:
            if event.place.caller is not None:
                yield (
                    event.place.caller,
                    "this call " + ("frees the graph" if event.frees else "updates the weights"),
                )
            if suspicion.backward.caller is not None:
                yield suspicion.backward.caller, "this call runs the backward"


def _saver(save: Save) -> str:
    node = save.place.node
    if save.is_presumed and isinstance(node, ast.Call):
        return f"`{syntax.brief(node.func)}`"
    return wording.named_op(save.op.strip("_"), node)
