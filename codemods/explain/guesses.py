"""What the reading of a fragment gives: a line that may be at fault, why, and what to write instead."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from autograd_fix.rules import Rule


class Cure(NamedTuple):
    advice: str
    """Whole sentences, of which the last leads to the code."""
    code: tuple[str, ...] = ()


@dataclass(frozen=True)
class Guess:
    line: int
    source: str
    rule: Rule
    weight: int
    """How well the code and the message bear it out: 0 for any write, about 8 for the fault's whole shape."""
    cause: str
    cure: Cure
    overrides_fix: bool = False
    """Whether the cure is to be shown even where the analysis has a fix."""
