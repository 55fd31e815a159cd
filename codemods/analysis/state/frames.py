"""Calls and loops in progress, and places in them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from autograd_fix.analysis.state.guards import NEVER, Guard
from autograd_fix.analysis.state.values import Flag, Function, Items, Mode, Value

if TYPE_CHECKING:
    from autograd_fix.analysis.index.source_files import Module
    from autograd_fix.analysis.rules.carried import Held

Located = ast.stmt | ast.expr


class Frame:
    function: Function | None = None
    closure: Frame | None = None
    called_at: Spot | None = None
    key = 0
    """Identifies the chain of calls that led here, the same in every run of one root."""
    depth = 0
    allowance = 0
    """How many more levels of calls are followed without being asked for."""
    first_argument: Value | None = None
    outer_names: frozenset[str] = frozenset()
    global_names: frozenset[str] = frozenset()
    switch: Flag | None = None
    """The flag whose `if inplace` branch is running."""
    yields: Items | None = None
    yield_mode: Mode | None = None
    raised: Guard | None = None
    """Inside a `try`: the paths that go to its handlers."""
    statement: ast.stmt | None = None

    def __init__(self, module: Module, live: Guard) -> None:
        self.module = module
        self.live = live
        """The paths on which its variables can still be read."""
        self.variables: dict[str, Value] = {}
        self.returns: list[tuple[Guard, Value]] = []


class Spot(NamedTuple):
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
    turn_start: int
    inexact: bool
    """Whether the turns that we run stand for an unknown number."""
    turns: int
    last_turn: Guard
    """The paths that run all of them, or that do not come here."""
    broken: Guard = NEVER
    continued: Guard = NEVER
    held: Held = field(default_factory=dict)
    """What variables and attributes held as this turn began, if an earlier turn ran a backward."""
