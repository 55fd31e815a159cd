"""Judges each site from all the times that it ran: ours or not, and safe to rewrite or not."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from autograd_fix.analysis.driver import jobs
from autograd_fix.analysis.driver.runs import Run
from autograd_fix.analysis.driver.survey import Survey
from autograd_fix.analysis.index import hints, intent, syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.safety import ownership
from autograd_fix.analysis.safety.interference import Interference
from autograd_fix.analysis.safety.ownership import Obstacle
from autograd_fix.analysis.safety.precision import Mixing, Precisions
from autograd_fix.analysis.state.tape import How, Site, Write
from autograd_fix.analysis.state.tensors import Grad, Kind, Origin, Storage

UNKNOWN_KIND = "nothing shows that the target is a tensor"
MIXED_KINDS = "the target is a tensor in some calls only"
PUBLIC = "the tensor is an argument of a library's public function, whose callers are out of sight"
HALF_OVERWRITTEN = "another write to the same argument has to stay"
TOO_COMPLEX = "the function is too complex to follow"
_INTEGER_OPERATORS = (ast.FloorDiv, ast.Mod, ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor)


class Surroundings:
    """What the rest of the project shows. It serves the checks of all files."""

    def __init__(self, program: Program) -> None:
        self.interference, self.precisions = Interference(program), Precisions(program)

    def forget(self, path: Path) -> None:
        self.interference.forget(path)
        self.precisions.forget(path)


@dataclass
class Verdict:
    site: Site
    surroundings: Surroundings
    writes: list[Write] = field(default_factory=list)
    in_context: list[Write] = field(default_factory=list)
    """Those that ran on behalf of a caller."""
    other_kinds: set[Kind] = field(default_factory=set)
    site_obstacle: str | None = None
    has_callers_outside: bool = False
    is_only_suspected: bool = False
    """Its fault is not proved, so the program may work, and then has a result to keep."""
    containers: set[str] = field(default_factory=set)
    """For a flag, the attributes that hold its layer."""

    @property
    def mixing(self) -> Mixing:
        return self.surroundings.precisions.around(self.site.module.path)

    @property
    def kinds(self) -> set[Kind]:
        found = {write.kind for write in self.writes} | self.other_kinds
        if found == {Kind.UNKNOWN} and any(write.looks_like_tensor for write in self.writes):
            return {Kind.TENSOR}
        return found

    @property
    def is_always_tensor(self) -> bool:
        return self.kinds - {Kind.UNKNOWN} == {Kind.TENSOR}

    def obstacle(self, ignoring: Iterable[Write] = ()) -> Obstacle | None:
        """Why it cannot be made out of place. None is the proof of ownership."""
        return self.obstacle_in_runs(ignoring) or ownership.in_project(
            self.surroundings.interference, self.site, self.writes, self.containers
        )

    def obstacle_in_runs(self, ignoring: Iterable[Write] = ()) -> Obstacle | None:
        ignored, in_context = set(ignoring), set(self.in_context)
        alone = [w for w in self.writes if in_context and w not in in_context and jobs.is_shown_by_callers(w)]
        if found := ownership.in_runs(self.site, (w for w in self.writes if w not in ignored), alone):
            return found
        if self.site_obstacle is not None:
            return Obstacle(self.site_obstacle)
        allowed = {Kind.TENSOR, Kind.UNKNOWN} | (
            {Kind.NUMBER, Kind.ARRAY} if self.site.how is How.AUGMENTED else set()
        )
        return None if self.kinds <= allowed else Obstacle(MIXED_KINDS)

    def is_blocked_outside(self, storages: set[Storage]) -> bool:
        """Whether it has an obstacle on memory that none of these storages may share."""
        return any(
            (write.obstacle or write.observer) and write.target.storage not in storages
            for write in self.writes
            if write.kind is not Kind.NUMBER and not write.uncertain
        )

    def is_ours(self, assume_tensors: bool) -> bool:
        """Whether it is an in-place op on what may be a tensor that carries gradient."""
        if self.site.how is How.FLAG:
            judged = self.in_context or self.writes
            return not judged or not all(write.intended or write.deliberate for write in judged)
        if self.site.how in (How.STEP, How.OTHER) or any(write.deliberate for write in self.writes):
            return False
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
        if all(write.intended for write in self.in_context or self.writes) or works_on_a_clone(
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

    def _is_a_tensor_only_for_callers(self) -> bool:
        alone = [write for write in self.writes if write not in self.in_context]
        return any(write.reaches_caller and write.kind is not Kind.TENSOR for write in alone)

    def needs_assumption(self) -> bool:
        """Whether the rewrite would be wrong for something that the target may be."""
        if self.site.how is How.ITEM and self.site.module.uses_numpy and self._is_a_tensor_only_for_callers():
            return True  # an array has no `clone`
        if Kind.TENSOR in self.kinds or self.site.how is How.FLAG:
            return False
        return self.site.how is not How.AUGMENTED or not any(write.arithmetic for write in self.writes)


def _is_from_a_call(write: Write) -> bool:
    """What a callable out of sight made of a tensor, or of what may be one."""
    return write.target.node is not None and write.target.node.model is not None


def works_on_a_clone(write: Write) -> bool:
    """`x.clone().fill_(0)` is out of place already."""
    target = write.expression
    while (
        isinstance(target, ast.Call)
        and isinstance(target.func, ast.Attribute)
        and target.func.attr.endswith("_")
    ):
        target = target.func.value
    return isinstance(target, ast.Call) and syntax.last_name(target) == "clone"


def judge(survey: Survey, surroundings: Surroundings) -> dict[ast.AST, Verdict]:
    module = survey.module
    verdicts: dict[ast.AST, Verdict] = {}
    for run in survey.runs:
        for write in run.writes:
            if write.site.module is module:
                verdict = verdicts.setdefault(write.site.node, Verdict(write.site, surroundings))
                verdict.writes.append(write)
                if _is_in_context(write, run):
                    verdict.in_context.append(write)
                verdict.has_callers_outside |= _writes_a_public_argument(survey, write, run)
        for flag in run.sites.flags_built:
            if flag.module is module:
                verdicts.setdefault(flag.node, Verdict(Site(module, flag.node, How.FLAG), surroundings))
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
        if verdict.site.how is How.FLAG:
            verdict.containers = _containers(verdict, survey)
        if unit in failed:
            verdict.site_obstacle = TOO_COMPLEX
    return verdicts


def _containers(flag: Verdict, survey: Survey) -> set[str]:
    """The attribute that its statement assigns, or else any that a run found to hold a flag."""
    statement = flag.site.module.around(flag.site.node)[-1].statement
    targets = syntax.targets(statement) if isinstance(statement, ast.Assign) else ()
    if own := {each.attr for each in targets if isinstance(each, ast.Attribute)}:
        return own
    exposures = (
        run.exposure
        for run in survey.runs
        if any(each.node is flag.site.node for each in run.sites.flags_built)
    )
    return {name for each in exposures if each for name in (*each.watched_names, *each.names_in_result)}


def _writes_a_public_argument(survey: Survey, write: Write, run: Run) -> bool:
    unit = run.root.unit
    if not write.reaches_caller or unit.function is None or unit.function.name in ("forward", "__call__"):
        return False
    is_own_argument = any(
        spot.frame.function and spot.frame.function.node is unit.function for spot in write.spot.chain()
    )
    is_public = not hints.is_private(unit.function.name) and not unit.function.name.startswith("forward")
    return is_own_argument and is_public and survey.context.program.reach.is_in_library(unit.module.path)


def _is_in_context(write: Write, run: Run) -> bool:
    return run.root.unit != write.site.module.unit_at(write.site.node.lineno)
