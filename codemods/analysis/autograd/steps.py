"""Updates of the weights themselves."""

from __future__ import annotations

from autograd_fix.analysis.autograd.writes import overwrite, write_at
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Clash, How, Step
from autograd_fix.analysis.state.tensors import Data


def update(m: Machine, weights: list[Data], op: str, at: Located) -> None:
    write = write_at(m, at, How.STEP, op)
    write.recording = False
    for data in weights:
        overwrite(m, data, write)


def note(m: Machine, at: Located, unseen: list[Data], is_resolved: bool) -> None:
    """`unseen` are what stands for the optimizer or for its parameters, where those are out of sight."""
    deferred = tuple(key for data in unseen for key in data.storage.returned_by)
    if not m.mode.guessing:
        m.tape.steps.append(Step(m.tape.tick(), m.spot(at), m.path, is_resolved, deferred))


def is_weight_update(clash: Clash) -> bool:
    """A change of the weights themselves, which no clone can cure without changing what is learnt."""
    write, save = clash.write, clash.saves[0]
    if write.site.how is How.STEP:
        return True
    if write.target.base.leaf is None or write.recording or write.is_renormalising:
        return False
    return write.is_update or save.expression is None or not _are_in_one_forward(write.spot, save.node.spot)


def _are_in_one_forward(write: Spot, save: Spot) -> bool:
    """In one function, or in one call of a module's `forward` and its helpers."""
    common = next((each.frame for each in write.chain() if save.seen_from(each.frame)), None)
    is_forward = common and common.function and getattr(common.function.node, "name", "") == "forward"
    return write.frame is save.frame or bool(is_forward)
