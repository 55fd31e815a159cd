"""What a run shows of the sites under study, beyond the writes that they make."""

from __future__ import annotations

import ast

from autograd_fix.analysis.state.tape import Write
from autograd_fix.analysis.state.tensors import Base, Kind
from autograd_fix.analysis.state.values import Flag


class SiteNotes:
    def __init__(self) -> None:
        self.other_kinds: dict[ast.AST, set[Kind]] = {}
        """Sites that were seen to write a number or a container."""
        self.undecided: list[tuple[ast.AST, Base]] = []
        """Item assignments to what a later use may show to be a tensor."""
        self.flags_built: list[Flag] = []
        """The flags that reached one of torch's layers."""
        self.flag_obstacles: dict[ast.AST, str] = {}
        self.passed_on: dict[tuple[ast.AST, ast.AST], set[Write | None]] = {}
        """A call that may return an argument (None) or overwrite it, paired with itself and the argument."""

    def note_kind(self, site: ast.AST, kind: Kind) -> None:
        self.other_kinds.setdefault(site, set()).add(kind)

    def keep_on(self, flag: Flag, reason: str) -> None:
        self.flag_obstacles[flag.node] = reason
