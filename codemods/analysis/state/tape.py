"""The autograd graph on paper: what each op saved, and which writes reached it."""

from __future__ import annotations

import ast
import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.budget import Budget
from autograd_fix.analysis.state.frames import Loop, Spot
from autograd_fix.analysis.state.guards import NEVER, Guard, Guards
from autograd_fix.analysis.state.tensors import Base, Data, Grad, Kind
from autograd_fix.analysis.state.values import Flag, Instance

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import Module


Tensors = list[tuple[Guard, Data]]


class Node:
    saves: tuple[Save, ...] = ()
    leaf: Base | None = None
    freed: Guard = NEVER
    copies_saves = False
    may_be_kept = False
    """The backward that freed it came through a deferred call, which may have cut the graph."""
    last_backward: Backward | None = None
    deferred: tuple[int, ...] = ()
    """The deferred calls that made it or its model. Following them shows what it saves."""
    has_outside_input = False
    """Whether a caller could hand it a tensor that has a graph already."""
    model: Data | Instance | None = None
    """The callable that made it, if that is out of sight or was not followed."""

    def __init__(
        self, time: int, spot: Spot, guard: Guard, level: Grad, parents: list[tuple[Guard, Node]]
    ) -> None:
        self.time, self.spot, self.guard, self.level, self.parents = time, spot, guard, level, parents


class Save:
    is_result = False
    is_own = False
    """It is the very operand that needs gradient, or the result."""
    by_function = False
    on_gpu = False
    presumed = False
    """The callable is out of sight, and only presumably saves it."""
    is_deferred = False
    """The call was deferred, so a clash is only a reason to follow it."""
    unfollowed: tuple[int, ...] = ()
    """The deferred calls that made the operand which causes the save. They may show it to be a number."""
    overwritten: tuple[tuple[Guard, Write], ...] = ()

    def __init__(
        self, node: Node, data: Data, op: str, intact: Guard, level: Grad, expression: ast.expr | None
    ) -> None:
        self.node, self.data, self.op = node, data, op
        self.intact = intact
        """The paths on which it was saved and has not been written since."""
        self.level = level
        """How surely the operand that causes the save needs gradient."""
        self.expression = expression
        """What to clone so that no write reaches it: the operand, or the call if it is the result."""


class How(Enum):
    """The syntax of a write."""

    AUGMENTED = "augmented assignment"
    ITEM = "item assignment"
    FLAG = "flag"
    METHOD = "method"
    OUT = "out argument"
    STEP = "step"
    OTHER = "other"


@dataclass(slots=True, unsafe_hash=True)
class Site:
    """The code that a rewrite would change: a statement, a call, or the `True` of a flag."""

    module: Module
    node: Located
    how: How


class Write:
    """One execution of a site. The op describes it, and each tensor that it may reach gets a copy."""

    node: Node | None = None
    flag: Flag | None = None
    twin: str | None = None
    recording: bool = True
    partial: bool = False
    reshapes: bool = False
    untracked: bool = False
    is_renormalising: bool = False
    uncertain: bool = False
    """The callee or the layer's class is a guess, so this counts for safety and never for an error."""
    arithmetic: bool = False
    promoting: tuple[Data, ...] = ()
    """The operands whose dtype the out-of-place form would take, if it were the wider."""
    passed_through: tuple[str, ...] = ()
    met_a_layer: bool = False
    """These two are as for its storage, at the time of the write."""
    twin_is_cast: bool = False
    """Whether autocast may give the out-of-place form another dtype."""
    needs_its_op: bool = False
    """Whether autocast would run the out-of-place form in half precision."""
    loses_layout: bool = False
    """Whether the out-of-place form would make the result contiguous, and nothing shows that it is."""
    obstacle: str | None = None
    """Why the write cannot be made out of place."""

    target: Data
    guard: Guard = NEVER
    time: int = 0
    level: Grad = Grad.NO
    """How surely the target or what is written into it carries gradient."""
    operand_level: Grad = Grad.NO
    is_update: bool = False
    intended: bool = False
    """Not ours here: no gradient is recorded, or it fills a new buffer."""
    deliberate: bool = False
    """Not ours anywhere: it is behind a switch, or a test that there is no gradient."""
    unfollowed: tuple[int, ...] = ()
    """The deferred calls that it depends on."""
    has_spoilt: bool = False
    met_unseen_code: bool = False
    """A callable out of sight, which may have saved the target, was given it or returned it."""
    may_alias_a_save: bool = False
    is_dead_end: bool = False
    """No gradient can come back through it."""
    on_state: bool = False
    in_constructor: bool = False
    reaches_caller: bool = False
    reads_target: bool = False
    outlived_loop: Loop | None = None
    is_after_out: bool = False
    """The tensor was filled through `out=`, which takes no gradient."""
    previous: Write | None = None
    """The write before it on the same tensor, on whatever path, with no save in between."""
    follows: Write | None = None
    """The same, on every path."""

    kind: Kind = Kind.UNKNOWN
    """Settled when the run ends, since later uses show it too."""
    looks_like_tensor: bool = False
    observer: Spot | None = None
    """Where an older reference read the tensor afterwards."""
    depends_on_caller: bool = False
    """Only a caller can show whether a callable on the way returns its input."""
    result_used: bool = False
    is_statement: bool = False
    """A call whose result is dropped, so that a rewrite must assign it."""
    shadow_of: Write | None = None

    def __init__(self, site: Site, spot: Spot, op: str, expression: ast.expr | None) -> None:
        self.site, self.spot, self.op = site, spot, op
        self.expression = expression
        """The target as it is spelt; for an item, the tensor that holds it."""
        self.operands: Tensors = []
        """The other tensors whose values go into the result."""

    @property
    def is_rewritable(self) -> bool:
        """As far as this one execution shows."""
        return not (self.intended or self.obstacle or self.observer or self.on_state)

    def copy(self) -> Write:
        other = Write.__new__(Write)
        other.__dict__ = self.__dict__.copy()
        return other


@dataclass(eq=False)
class Backward:
    spot: Spot
    time: int
    retains: bool
    reached: dict[Node, Guard]
    loops: list[tuple[Loop, int]]
    """The loops around it, each with the time at which the current iteration began."""
    starts: list[Node]
    guard: Guard
    may_be_stale: bool = False
    """On some path, guessed or not, it meets what was overwritten or freed."""

    @property
    def is_in_sight(self) -> bool:
        """Whether it reaches weights, and nothing on the way is the work of code that was not followed."""
        return any(node.leaf for node in self.reached) and not any(
            node.has_outside_input or (node.deferred and node.model is None) for node in self.reached
        )


@dataclass(eq=False)
class Clash:
    """A write to saved tensors that a backward needs, or that escape to a backward out of sight."""

    write: Write
    saves: list[Save]
    backward: Backward | None
    is_as_set: bool = True
    """Whether it happens with the settings that the code shows."""
    is_only_kept: bool = False
    """The result goes into a global, which may as well be a log."""
    may_be_cut: bool = False
    """Every way from the saves to a backward leads through a call that was not followed."""


class Step(NamedTuple):
    """A call of `step`. For the parameters that are known, it is also a write to each."""

    time: int
    spot: Spot
    guard: Guard
    is_resolved: bool
    """Whether all of them are known."""
    deferred: tuple[int, ...] = ()
    """The deferred calls that may show its parameters."""


class Tape:
    """What has happened in a run, in order."""

    def __init__(self, guards: Guards, budget: Budget) -> None:
        self._guards, self._budget = guards, budget
        self.clock = 1
        self.writes: list[Write] = []
        self.backwards: list[Backward] = []
        self.steps: list[Step] = []
        self.wanted: set[int] = set()
        """The deferred calls that may have saved a tensor that was then overwritten."""
        self.stores = 0
        """How many objects have been put into lists."""
        self.sinks: Tensors = []
        """What a gradient may come back from: losses, and all that escapes or is lost."""
        self.hooks: list[Spot] = []
        self.overwritten: list[Save] = []
        self.spoiling: dict[ast.AST, Guard] = {}
        """For each write, the paths on which it reached a saved tensor."""

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def spoil_saves(self, write: Write) -> None:
        pending = [(write.guard, write.target.base)]
        seen = {write.target.base}
        for guard, base in pending:
            if base.saves:
                self._spoil(base, guard, write)
            for when, other in base.alternatives:
                self._budget.spend(limits.VISIT_WORK)
                is_new = other not in seen and (other.saves or other.alternatives)
                if is_new and (meeting := self._guards.both(guard, when)):
                    seen.add(other)
                    pending.append((meeting, other))

    def _spoil(self, base: Base, guard: Guard, write: Write) -> None:
        guards, saves = self._guards, base.saves or []
        self._budget.spend(limits.VISIT_WORK * len(saves))
        for save in saves:
            if clash := guards.jointly(save.intact, guard):
                if not save.overwritten:
                    self.overwritten.append(save)
                save.overwritten += ((clash, write),)
                write.has_spoilt = True
                self.spoiling[write.spot.node] = guards.at_most(
                    self.spoiling.get(write.spot.node, NEVER), clash
                )
                save.intact = guards.without(save.intact, guard)
        base.saves = [save for save in saves if save.intact]

    def ancestors(self, tensors: Tensors) -> set[Node]:
        """The nodes that a backward from these tensors may visit, on whatever path."""
        found = {node for guard, data in tensors if guard for node in data.nodes}
        pending = list(found)
        while pending:
            for _, parent in pending.pop().parents:
                if parent not in found:
                    found.add(parent)
                    pending.append(parent)
        self._budget.spend(limits.VISIT_WORK * len(found))
        return found

    def surely_reached(self, starts: Iterable[Node], reached: dict[Node, Guard]) -> set[Node]:
        """The reached nodes to which a way leads through no deferred call, as that may cut the graph."""
        found = set(starts)
        for node in reached:
            if node in found and not any(save.is_deferred for save in node.saves):
                found.update(parent for _, parent in node.parents)
        return found

    def leading_to_overwritten(self, tensors: Tensors) -> set[Node]:
        """The nodes between these tensors and a save that has been overwritten."""
        found = {save.node for save in self.overwritten}
        ancestors = self.ancestors(tensors)
        found &= ancestors
        for node in sorted(ancestors, key=lambda node: node.time) if found else ():
            if any(parent in found for _, parent in node.parents):
                found.add(node)
        return found

    def reach(self, tensors: Tensors, among: set[Node] | None = None) -> dict[Node, Guard]:
        """The nodes that a backward from these tensors visits, newest first, and on which paths it surely
        does."""
        guards = self._guards
        pending: dict[Node, Guard] = {}
        queue: list[tuple[int, int, Node]] = []

        def add(guard: Guard, node: Node) -> None:
            if node not in pending:
                heapq.heappush(queue, (-node.time, len(pending), node))
                pending[node] = guard
            elif pending[node] != guard:
                pending[node] = guards.at_most(pending[node], guard)

        for guard, data in tensors:
            for node in data.nodes if guard else ():
                if among is None or node in among:
                    add(guard, node)
        reached = {}
        while queue:
            node = heapq.heappop(queue)[2]
            guard = reached[node] = pending[node]
            for edge, parent in node.parents:
                if (among is None or parent in among) and (through := guards.both(guard, edge)):
                    add(through, parent)
        self._budget.spend(2 * limits.VISIT_WORK * len(reached))
        return reached
