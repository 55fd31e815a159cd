"""Judges each site from all the times that it ran: ours or not, and safe to rewrite or not."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from autograd_fix.analysis.driver import autocast
from autograd_fix.analysis.driver.outcome import PROMISED
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index import intent, syntax
from autograd_fix.analysis.state.frames import Spot
from autograd_fix.analysis.state.tape import How, Site, Write
from autograd_fix.analysis.state.tensors import Grad, Kind, Origin, Storage

READ_ELSEWHERE = "another reference reads the tensor after the write"
UNKNOWN_KIND = "nothing shows that the target is a tensor"
MIXED_KINDS = "the target is a tensor in some calls only"
STATE = "the tensor outlives the call"
TOO_COMPLEX = "the function is too complex to follow"
_INTEGER_OPERATORS = (ast.FloorDiv, ast.Mod, ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor)


@dataclass
class Verdict:
    site: Site
    writes: list[Write] = field(default_factory=list)
    in_context: list[Write] = field(default_factory=list)
    """Those that ran on behalf of a caller."""
    other_kinds: set[Kind] = field(default_factory=set)
    site_obstacle: str | None = None
    is_under_autocast: Callable[[], bool] = lambda: False
    """Whether the project may run it so. Only a rewrite asks, as the answer takes a search."""

    @property
    def kinds(self) -> set[Kind]:
        found = {write.kind for write in self.writes} | self.other_kinds
        if found == {Kind.UNKNOWN} and any(write.looks_like_tensor for write in self.writes):
            return {Kind.TENSOR}
        return found

    @property
    def is_always_tensor(self) -> bool:
        return self.kinds - {Kind.UNKNOWN} == {Kind.TENSOR}

    def obstacle(self, ignoring: Iterable[Write] = ()) -> tuple[str, Spot | None] | None:
        """Why it cannot be made out of place, and where that shows."""
        ignored = set(ignoring)
        for write in self.writes:
            if write not in ignored and write.kind is not Kind.NUMBER:
                if write.on_state:
                    return STATE, None
                if (
                    write.reaches_caller
                    and write.site.how is not How.FLAG
                    and intent.is_documented(self.site.module, self.site.node)
                ):
                    return PROMISED, None
                if write.obstacle is not None or write.observer is not None:
                    return write.obstacle or READ_ELSEWHERE, write.observer
        if self.site_obstacle is not None:
            return self.site_obstacle, None
        allowed = {Kind.TENSOR, Kind.UNKNOWN} | (
            {Kind.NUMBER, Kind.ARRAY} if self.site.how is How.AUGMENTED else set()
        )
        return None if self.kinds <= allowed else (MIXED_KINDS, None)

    def is_blocked_outside(self, storages: set[Storage]) -> bool:
        """Whether it has an obstacle on memory that none of these storages may share."""
        return any(
            (write.obstacle or write.observer) and write.target.storage not in storages
            for write in self.writes
            if write.kind is not Kind.NUMBER and not write.uncertain
        )

    def is_ours(self, assume_tensors: bool) -> bool:
        """Whether it is an in-place op on what may be a tensor that carries gradient."""
        if self.site.how in (How.STEP, How.OTHER) or any(write.deliberate for write in self.writes):
            return False
        if self.site.how is How.FLAG:
            return not self.writes or not all(write.intended for write in self.in_context or self.writes)
        if self._is_meant() or all(write.is_dead_end for write in self.writes):
            return False
        # `out=` raises on any gradient, so its callers cannot show whether one is wanted.
        if (
            self.site.how is not How.OUT
            and self.in_context
            and not any(write.level for write in self.in_context)
        ):
            return False
        is_presumed = not assume_tensors and all(write.level < Grad.LIKELY for write in self.writes)
        alone = [write for write in self.writes if write not in self.in_context]
        is_constant = bool(alone) and not any(write.level for write in alone)
        if is_presumed and (is_constant or intent.loads_data(self.site.module, self.site.node)):
            return False
        if any(write.on_state for write in self.writes) or not any(write.level for write in self.writes):
            return False
        if all(write.intended for write in self.in_context or self.writes) or _works_on_a_clone(
            self.writes[0]
        ):
            return False
        if isinstance(node := self.site.node, ast.AugAssign) and isinstance(node.op, _INTEGER_OPERATORS):
            return (assume_tensors and Kind.NUMBER not in self.kinds) or any(
                w.level >= Grad.LIKELY for w in self.writes
            )
        if Kind.TENSOR in self.kinds:
            return True
        if self.kinds != {Kind.UNKNOWN} or not (self.site.module.uses_torch or assume_tensors):
            return False
        return assume_tensors or not self._is_probably_plain()

    def _is_meant(self) -> bool:
        module, node = self.site.module, self.site.node
        is_promised = any(write.reaches_caller for write in self.writes) and intent.is_documented(
            module, node
        )
        return (
            is_promised
            or intent.is_commented(module, module.around(node)[-1].statement)
            or intent.reads_a_clone(node)
            or intent.heads_its_branch(module, node)
            or intent.has_its_twin_beside_it(module, node)
        )

    def _is_probably_plain(self) -> bool:
        """Counters, sizes and dicts of unknown kind, which nobody wants to hear of."""
        if self.site.how is not How.AUGMENTED:
            return not any(write.arithmetic for write in self.writes)
        is_argument = any(
            w.target.storage.origin is Origin.ARGUMENT and not w.target.is_item for w in self.writes
        )
        return not is_argument and all(
            write.level < Grad.LIKELY and not _is_from_a_call(write) for write in self.writes
        )

    def needs_assumption(self) -> bool:
        """Whether the rewrite would be wrong for something that the target may be."""
        if Kind.TENSOR in self.kinds or self.site.how is How.FLAG:
            return False
        return self.site.how is not How.AUGMENTED or not any(write.arithmetic for write in self.writes)


def _is_from_a_call(write: Write) -> bool:
    """What a callable out of sight made of a tensor, or of what may be one."""
    return write.target.node is not None and write.target.node.model is not None


def _works_on_a_clone(write: Write) -> bool:
    """`x.clone().fill_(0)` is out of place already."""
    target = write.expression
    while (
        isinstance(target, ast.Call)
        and isinstance(target.func, ast.Attribute)
        and target.func.attr.endswith("_")
    ):
        target = target.func.value
    return isinstance(target, ast.Call) and syntax.last_name(target) == "clone"


def judge(survey: Survey) -> dict[ast.AST, Verdict]:
    module = survey.module
    verdicts: dict[ast.AST, Verdict] = {}
    for run in survey.runs:
        for write in run.writes:
            if write.site.module is module:
                verdict = verdicts.setdefault(write.site.node, Verdict(write.site))
                verdict.writes.append(write)
                if _is_in_context(write, run):
                    verdict.in_context.append(write)
        for flag in run.sites.flags_built:
            if flag.module is module:
                verdicts.setdefault(flag.node, Verdict(Site(module, flag.node, How.FLAG)))
    for run in survey.runs:
        for node, kinds in run.sites.other_kinds.items():
            if node in verdicts:
                verdicts[node].other_kinds |= kinds
        for node, reason in (*run.sites.flag_obstacles.items(), *survey.unsafe.items()):
            if node in verdicts:
                verdicts[node].site_obstacle = reason
    finished = {run.root.unit for run in survey.runs if not run.is_stopped}
    failed = {run.root.unit for run in survey.runs if run.is_stopped} - finished
    for verdict in verdicts.values():
        unit = module.unit_at(verdict.site.node.lineno)
        verdict.is_under_autocast = partial(autocast.may_reach, survey.context.program, unit)
        if unit in failed:
            verdict.site_obstacle = TOO_COMPLEX
    return verdicts


def _is_in_context(write: Write, run: Run) -> bool:
    return run.root.unit != write.site.module.unit_at(write.site.node.lineno)
