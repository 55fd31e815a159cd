"""The autograd graph on paper: what each op saved, and which writes reached it."""

from __future__ import annotations

import ast
import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

from autograd_fix.analysis.state.frames import Located, Loop, Spot
from autograd_fix.analysis.state.guards import NEVER, Guard, Guards
from autograd_fix.analysis.state.tensors import Base, Data, Grad, Kind
from autograd_fix.analysis.state.values import Flag
from autograd_fix.rules import Rule

if TYPE_CHECKING:
    from autograd_fix.analysis.fixes.cures import Cure
    from autograd_fix.analysis.index.source_files import Module


class Node:
    saves: tuple[Save, ...] = ()
    leaf: Base | None = None
    freed: Guard = NEVER
    last_backward: Backward | None = None
    model: Data | None = None
    """The callable out of sight that made it."""

    def __init__(
        self, time: int, spot: Spot, guard: Guard, level: Grad, parents: list[tuple[Guard, Node]]
    ) -> None:
        self.time, self.spot, self.guard, self.level, self.parents = time, spot, guard, level, parents


@dataclass(eq=False)
class Save:
    node: Node
    data: Data
    op: str
    intact: Guard
    """The paths on which it was saved and has not been written since."""
    level: Grad
    """How surely the operand that causes the save needs gradient."""
    is_result: bool = False
    expression: ast.expr | None = None
    """What to clone so that no write reaches it: the operand, or the call if it is the result."""
    is_own: bool = False
    """It is the very operand that needs gradient, or the result."""
    by_function: bool = False
    on_gpu: bool = False
    presumed: bool = False
    """The model is out of sight, and only presumably saves its weights."""
    overwritten: list[tuple[Guard, Write]] = field(default_factory=list)


class How(Enum):
    """The syntax of a write."""

    AUGMENTED = Rule.AUGMENTED_ASSIGNMENT
    ITEM = Rule.ITEM_ASSIGNMENT
    FLAG = Rule.INPLACE_FLAG
    METHOD = Rule.INPLACE_METHOD
    OUT = Rule.OUT_ARGUMENT
    STEP = "step"
    OTHER = "other"


@dataclass(frozen=True)
class Site:
    """The code that a rewrite would change: a statement, a call, or the `True` of a flag."""

    module: Module
    node: Located
    how: How


@dataclass(eq=False)
class Write:
    """One execution of a site, on one tensor."""

    site: Site
    spot: Spot
    target: Data
    guard: Guard
    time: int
    op: str
    level: Grad
    """How surely the target or what is written into it carries gradient."""
    expression: ast.expr | None = None
    """The target as it is spelt; for an item, the tensor that holds it."""
    has_operands: bool = False
    operand_level: Grad = Grad.NO
    recording: bool = True
    partial: bool = False
    reshapes: bool = False
    untracked: bool = False
    uncertain: bool = False
    """The callee or the layer's class is a guess, so this counts for safety and never for an error."""
    is_update: bool = False
    flag: Flag | None = None
    twin: str | None = None
    node: Node | None = None
    kind: Kind = Kind.UNKNOWN
    """Settled when the run ends, since later uses show it too."""
    looks_like_tensor: bool = False
    arithmetic: bool = False
    intended: bool = False
    """Not ours here: no gradient is recorded, or it fills a new buffer."""
    excused: bool = False
    """Not ours anywhere: it is behind a switch, or a test that there is no gradient."""
    unfollowed: tuple[int, ...] = ()
    on_state: bool = False
    obstacle: str | None = None
    """Why the write cannot be made out of place."""
    observer: Spot | None = None
    reaches_caller: bool = False
    depends_on_caller: bool = False
    """Only a caller can show whether a callable on the way returns its input."""
    result_used: bool = False
    is_statement: bool = False
    """A call whose result is dropped, so that a rewrite must assign it."""
    changes_dtype: bool = False
    loses_layout: bool = False
    reads_target: bool = False
    outlived_loop: Loop | None = None
    follows: Write | None = None
    """The write before it on the same tensor, on every path, with no save in between."""
    shadow_of: Write | None = None


@dataclass(eq=False)
class Backward:
    spot: Spot
    time: int
    retains: bool
    reached: dict[Node, Guard]
    loops: list[tuple[Loop, int]]
    """The loops around it, each with the time at which the current turn began."""
    starts: list[Node]


@dataclass(eq=False)
class Fault:
    rule: Rule
    spot: Spot
    write: Write | None = None
    saves: list[Save] = field(default_factory=list)
    backward: Backward | None = None
    suspect: bool = False
    provisional: bool = False
    """It rests on what a caller does, so a caller in sight has the last word."""
    presumes_loop: bool = False
    evidence: list[tuple[Spot, str]] = field(default_factory=list)
    cure: Cure | None = None


def reach(guards: Guards, starts: Iterable[tuple[Guard, Node]]) -> dict[Node, Guard]:
    """The nodes that a backward from `starts` visits, newest first, and on which paths."""
    pending: dict[Node, Guard] = {}
    queue: list[tuple[int, int, Node]] = []

    def add(guard: Guard, node: Node) -> None:
        if guard:
            if node not in pending:
                heapq.heappush(queue, (-node.time, len(pending), node))
            pending[node] = guards.at_least(pending.get(node, NEVER), guard)

    for guard, node in starts:
        add(guard, node)
    reached = {}
    while queue:
        node = heapq.heappop(queue)[2]
        guard = reached[node] = pending[node]
        for edge, parent in node.parents:
            add(guards.both(guard, edge), parent)
    return reached
