"""The places that show a fault: the save, the aliases, the flag and the backward."""

from __future__ import annotations

from collections.abc import Iterator

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.state.faults import Fault
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.tape import Save, Write
from autograd_fix.findings import Related


def related(fault: Fault) -> tuple[Related, ...]:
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
    is_weights = fault.stale is not None
    shown = list({save.node.spot.node: save for save in fault.saves}.values())[: wording.SAVES_SHOWN]
    for save in shown:
        what = "the weights" if is_weights else "its result" if save.is_result else _operand(save)
        spot = save.node.spot
        if _is_written_out(spot):
            yield spot, f"{wording.op_name(save)} saved {what} here"
        callers = [] if fault.backward is None or not is_weights else list(spot.chain())[1:]
        shared = {each.frame for each in fault.spot.chain()}
        forward = next((each for each in callers if each.frame in shared), None)
        if forward is not None and spot.frame not in shared and _is_written_out(forward):
            yield forward, "this forward used those weights"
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
