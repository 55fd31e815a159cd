"""Calls and loops in progress, and places in them."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.values import Flag, Function, Items, Mode, Value

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import Module, Unit


class Frame:
    function: Function | None = None
    closure: Frame | None = None
    called_at: Spot | None = None
    key = 0
    """Identifies the chain of calls that led here, the same in every run of one root."""
    depth = 0
    started = 0
    """The tape's time at the call."""
    allowance = 0
    """How many more levels of calls are followed without being asked for."""
    is_own = True
    """It is the root, or a part of its training. Its statements bring their own budget."""
    is_optional = False
    """The call is left half done if the budget runs out."""
    is_abandoned = False
    first_argument: Value | None = None
    outer_names: frozenset[str] = frozenset()
    global_names: frozenset[str] = frozenset()
    switch: Flag | None = None
    """The flag whose `if inplace` branch is running."""
    yields: Items | None = None
    yield_mode: Mode | None = None
    raised: Guard | None = None
    """Inside a `try`: the paths that go to its handlers."""
    guarded: ast.stmt | None = None
    """The statement that a `try` with handlers was written for: the only one in its body."""
    statement: ast.stmt | None = None
    value_times = 0, 0
    """When the right-hand side of the current assignment began and ended."""

    def __init__(self, module: Module, live: Guard) -> None:
        self.module = module
        self.live = live
        """The paths on which its variables can still be read."""
        self.variables: dict[str, Value] = {}
        self.returns: list[tuple[Guard, Value]] = []


@dataclass(slots=True, unsafe_hash=True)
class Spot:
    frame: Frame
    node: Located

    @property
    def module(self) -> Module:
        return self.frame.module

    def chain(self) -> Iterator[Spot]:
        """This place, then each call that led to it."""
        spot: Spot | None = self
        while spot is not None:
            yield spot
            spot = spot.frame.called_at

    def seen_from(self, frame: Frame) -> Located | None:
        """The expression or statement of that frame which was running."""
        return next((spot.node for spot in self.chain() if spot.frame is frame), None)


@dataclass(eq=False)
class Loop:
    spot: Spot
    start: int
    iteration_start: int
    inexact: bool
    """Whether the iterations that we run stand for an unknown number."""
    length: int
    last_iteration: Guard
    """The paths that run all of them, or that do not come here."""
    broken: Guard = NEVER
    continued: Guard = NEVER
    inner_loops: set[int] = field(default_factory=set)
    """Those that have had their two iterations, by their call's key."""


class CallStack:
    def __init__(self, module: Module) -> None:
        self.root = module
        self.frame = Frame(module, ALWAYS)
        self.loops: list[Loop] = []
        self.module_frames = {module: self.frame}
        self.called: set[ast.AST] = set()
        """The functions that have run."""
        self.stubs: set[ast.AST] = set()
        """Those of them that leave their work to a subclass."""
        self.skipped: set[ast.AST] = set()
        """The functions with a call that was deferred, given up or left half done."""
        self.has_lost_watched = False
        """Whether a limit cut short a call that was given something under study."""
        self.closures: list[Value] = []
        """The nested functions and classes that have been defined."""
        self.unfinished: set[Unit] = set()
        """The functions that a limit kept from being followed to their end."""
        self.is_exhausted = False
        """Whether that limit was the budget, so that following more calls is out of reach."""

    def note_exhausted(self, code: Frame | Function) -> None:
        self.is_exhausted = True
        self.note_unfinished(code)

    def note_skipped(self, function: Function, given: Iterable[Value]) -> None:
        self.skipped.add(function.node)
        self.has_lost_watched |= any(value.watched for value in given)

    def note_unfinished(self, code: Frame | Function) -> None:
        function = code.function if isinstance(code, Frame) else code
        self.unfinished.add(code.module.unit_at(0 if function is None else function.node.lineno))

    def module_frame(self, module: Module) -> Frame:
        if module not in self.module_frames:
            self.module_frames[module] = Frame(module, ALWAYS)
        return self.module_frames[module]

    def enter(self, frame: Frame, in_loops: bool = True) -> _Visit:
        """For a `with` block that runs in another frame, inside the loops that are running or apart from
        them."""
        visit = _Visit(self, self.frame, self.loops)
        self.frame, self.loops = frame, self.loops if in_loops else []
        return visit

    def is_inexact(self, since: int = 0) -> bool:
        """Whether the running code stands for an unknown number of iterations of a loop."""
        return any(loop.inexact and loop.start >= since for loop in self.loops)


class _Visit:
    def __init__(self, stack: CallStack, frame: Frame, loops: list[Loop]) -> None:
        self._stack, self._frame, self._loops = stack, frame, loops

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self._stack.frame, self._stack.loops = self._frame, self._loops
