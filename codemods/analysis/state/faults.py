"""What a rule reports. The cure is chosen later, from what is recorded here."""

from __future__ import annotations

from dataclasses import dataclass, field

from autograd_fix.analysis.state.frames import Loop, Spot
from autograd_fix.analysis.state.tape import Backward, Node, Save, Step, Write
from autograd_fix.findings import Doubt, Shape
from autograd_fix.rules import Rule


@dataclass(eq=False)
class StaleGraph:
    """The part of a backward's graph that was stepped or freed before it, and how it got there."""

    backward: Backward
    cause: Write | Step | Backward
    sources: list[Node]
    """The nodes whose saved tensors were changed or freed, newest first."""
    saves: list[Save]
    doubt: Doubt | None
    nodes: set[Node] = field(default_factory=set)
    """With all that was computed from them."""
    loop: Loop | None = None
    """The loop in an earlier iteration of which they went stale."""
    entries: set[Node] = field(default_factory=set)
    """Those by which this iteration's graph joins the older one."""
    is_carried: bool = False
    """Whether an earlier iteration made them, and not the code before the loop."""
    is_constant: bool = False
    """Whether this iteration has its own forward through the same weights."""
    holders: dict[str, Shape] | None = None
    """The variables and attributes that bring them into an iteration, if all are known."""

    @property
    def is_freed(self) -> bool:
        return isinstance(self.cause, Backward)

    @property
    def crosses_iterations(self) -> bool:
        return self.loop is not None and (self.is_carried or self.is_constant or self.is_freed)


@dataclass(eq=False)
class Fault:
    rule: Rule
    spot: Spot
    write: Write | None = None
    saves: list[Save] = field(default_factory=list)
    backward: Backward | None = None
    doubt: Doubt | None = None
    """With one, this is a suspect."""
    provisional: bool = False
    """It rests on what a caller does, so a caller in sight may disprove it."""
    evidence: list[tuple[Spot, str]] = field(default_factory=list)
    stale: StaleGraph | None = None
    inner: Spot | None = None
    """The step or the backward itself, where the fault stands on a call that leads to it."""
