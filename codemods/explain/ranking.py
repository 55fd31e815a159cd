"""Which of a project's findings fit a pasted error."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.explain import nodes
from autograd_fix.explain.message import Frame, TorchError
from autograd_fix.findings import Finding
from autograd_fix.rules import Rule


@dataclass(frozen=True)
class Fit:
    finding: Finding
    reasons: tuple[str, ...]
    score: int


def rank(
    error: TorchError,
    rules: Sequence[Rule],
    findings: Iterable[Finding],
    source_line: Callable[[Finding], str],
) -> list[Fit]:
    """The findings of `rules`, best first. The earlier a rule is in `rules`, the likelier it is."""
    fits = []
    for finding in findings:
        if finding.rule in rules:
            clues = _clues(error, finding, source_line(finding))
            position = rules.index(finding.rule)
            if position == 0:
                clues.append((3, "this kind of fault is the likeliest for the message"))
            score = sum(weight for weight, _ in clues) - position
            fits.append(Fit(finding, tuple(reason for _, reason in clues), score))
    return sorted(fits, key=lambda fit: -fit.score)


def _clues(error: TorchError, finding: Finding, source: str) -> list[tuple[int, str]]:
    clues = []
    own = [(finding.path, finding.span.line)] if finding.cell is None else []
    related = [(each.path, each.line) for each in finding.related if each.cell is None]
    if any(_is_at(frame, *place) for frame in error.forward_frames[-1:] for place in own + related):
        clues.append((12, "anomaly mode shows the line that saved its tensor"))
    if any(_is_at(frame, *place) for frame in error.frames[-1:] for place in own):
        clues.append((12, "the traceback ends at this line"))
    elif any(_is_at(frame, *place) for frame in error.frames for place in related):
        clues.append((8, "the traceback passes through its evidence"))
    elif any(
        _is_in(frame, path) for frame in error.frames + error.forward_frames for path, _ in own + related
    ):
        clues.append((2, "it is in a file of the traceback"))

    producer = nodes.op_name(error.node) if error.node else None
    savers = [error.failed_node] if error.failed_node else []
    if producer and (producer == "t" or nodes.saves_its_output(producer)):
        savers.append(producer)
    if finding.saved_by and nodes.family(finding.saved_by) in map(nodes.family, savers):
        clues.append((6, f"its tensor is saved by {finding.saved_by}"))
    if producer in nodes.ITEM_ASSIGNMENTS and re.search(r"\]\s*[-+*/]?=(?!=)", source):
        clues.append((4, "it assigns to a part of a tensor"))
    elif producer and any(spelling in source for spelling in nodes.in_place_spellings(producer)):
        clues.append((4, f"its write is an in-place {producer}"))
    return clues


def _is_at(frame: Frame, path: Path, line: int) -> bool:
    return frame.line == line and _is_in(frame, path)


def _is_in(frame: Frame, path: Path) -> bool:
    """By name alone, since the program may have run on another machine."""
    return re.split(r"[\\/]", frame.file)[-1] == path.name
