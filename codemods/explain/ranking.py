"""Which lines fit a pasted error best. All that the message says is evidence."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.explain import nodes
from autograd_fix.explain.candidates import POST, Candidate, Standing
from autograd_fix.explain.decoding import dtype_of
from autograd_fix.explain.message import Frame, Kind, TorchError
from autograd_fix.findings import Finding
from autograd_fix.rules import Rule

Clue = tuple[int, str]
"""A weight, and the reason in words."""
_SAVE_INTEGERS = re.compile("embedding|index|mask|gather|scatter|where|loss|max|min|topk|sort")


@dataclass(frozen=True)
class Fit:
    candidate: Candidate
    reasons: tuple[str, ...]
    """The weightiest first."""


def rank(error: TorchError, rules: Sequence[Rule], candidates: Iterable[Candidate]) -> list[Fit]:
    """Faults of `rules` come first, whose earlier ones are the likelier. Then come other writes."""
    scored = []
    for each in candidates:
        finding = each.finding
        is_fault = finding is not None and finding.rule in rules
        clues = [*_from_tracebacks(error, each), *_from_the_node(error, each)]
        score = 4 * (each.path.name == POST)
        if finding is not None and is_fault:
            clues += _from_the_tensor(error, each, finding)
            score += each.standing - rules.index(finding.rule)
            if finding.rule is rules[0]:
                clues.append((3, "this kind of fault is the likeliest for the message"))
        elif ".step(" in each.source and rules[:1] and rules[0].is_of_training:
            clues.append((3, "the message fits weights, which a step changes"))
        # Torch raises these on the spot, so its traceback is proof.
        is_proved = error.kind not in (Kind.OVERWRITTEN, Kind.SECOND_BACKWARD) and _is_innermost(
            error.frames, each
        )
        order = (
            is_proved,
            is_fault,
            each.path.name == POST and not is_fault,
            is_fault or min(each.standing, Standing.WRITE),
            score + sum(weight for weight, _ in clues),
        )
        scored.append((order, Fit(each, tuple(reason for _, reason in sorted(clues, reverse=True)))))
    return [fit for _, fit in sorted(scored, key=lambda pair: pair[0], reverse=True)]


def _from_tracebacks(error: TorchError, candidate: Candidate) -> Iterator[Clue]:
    own = [(candidate.path, candidate.line)] if candidate.cell is None else []
    evidence = candidate.finding.related if candidate.finding else ()
    related = [(each.path, each.line) for each in evidence if each.cell is None]
    if any(_is_at(frame, *place) for frame in error.forward_frames[-1:] for place in own + related):
        yield 12, "anomaly mode shows the line that saved its tensor"
    elif any(
        is_in(frame, candidate.path) and 0 < candidate.line - frame.line <= 5
        for frame in error.forward_frames
    ):
        yield 7, "it comes just after the line that anomaly mode shows"
    if _is_innermost(error.frames, candidate):
        yield 12, "the traceback ends at this line"
    elif any(_is_at(frame, *place) for frame in error.frames for place in related):
        yield 8, "the traceback passes through its evidence"
    elif any(
        is_in(frame, path) for frame in error.frames + error.forward_frames for path, _ in own + related
    ):
        yield 2, "it is in a file of the traceback"


def _from_the_node(error: TorchError, candidate: Candidate) -> Iterator[Clue]:
    producer = nodes.op_name(error.node) if error.node else None
    savers = [error.failed_node] if error.failed_node else []
    if producer and (producer in ("t", "as_strided") or nodes.saves_its_output(producer)):
        savers.append("t" if producer == "as_strided" else producer)
    saved_by = candidate.finding and candidate.finding.saved_by
    if saved_by and nodes.family(saved_by) in map(nodes.family, savers):
        yield 6, f"its tensor is saved by {saved_by}"
    if producer in nodes.ITEM_ASSIGNMENTS and re.search(r"\]\s*[-+*/]?=(?!=)", candidate.source):
        yield 4, "it assigns to a part of a tensor"
    elif producer and any(spelling in candidate.source for spelling in nodes.in_place_spellings(producer)):
        yield 4, f"its write is an in-place {producer}"


def _from_the_tensor(error: TorchError, candidate: Candidate, finding: Finding) -> Iterator[Clue]:
    dtype = dtype_of(error) or ""
    if dtype.startswith(("int", "uint", "bool")) and _SAVE_INTEGERS.search(
        nodes.family(finding.saved_by or "")
    ):
        yield 6, f"{finding.saved_by} saves a tensor of {dtype}"
    sizes = set(error.shape or ())
    if len(sizes) > 1 and any(
        sizes <= set(re.findall(r"\w+", line)) for line in candidate.context.split("\n")
    ):
        yield 5, f"its evidence has the sizes {' and '.join(error.shape or ())}"
    if (
        error.versions is not None
        and error.versions[0] - error.versions[1] > 2
        and finding.rule is Rule.SLICE_OVERWRITTEN_IN_LOOP
    ):
        yield 2, "a loop accounts for the many writes between the two versions"


def _is_innermost(frames: Sequence[Frame], candidate: Candidate) -> bool:
    return bool(frames) and candidate.cell is None and _is_at(frames[-1], candidate.path, candidate.line)


def _is_at(frame: Frame, path: Path, line: int) -> bool:
    return frame.line == line and is_in(frame, path)


def is_in(frame: Frame, path: Path) -> bool:
    """By name alone, since the program may have run on another machine."""
    return re.split(r"[\\/]", frame.file)[-1] == path.name
