"""Which lines fit a pasted error best. All that the message says is evidence."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.explain import nodes
from autograd_fix.explain.candidates import Candidate
from autograd_fix.explain.decoding import Decoding, holds_integers
from autograd_fix.explain.message import Frame, Kind, TorchError
from autograd_fix.findings import Finding
from autograd_fix.rules import Rule

_SAVE_INTEGERS = re.compile("embedding|index|mask|gather|scatter|where|loss|max|min|topk|sort")
_SEVERITIES = {"error": 12, "suspect": 6}
_PASTED = 5
"""A poster shows the code that they have narrowed the fault down to."""
_ENOUGH = 7
"""The score of a pasted write of the kind that the message points to, with nothing else for it."""
_NEAR = 3
_MAX_OTHERS = 2


@dataclass(frozen=True)
class Ranking:
    best: Candidate | None
    """None where no line fits the message."""
    is_sure: bool
    others: tuple[Candidate, ...]
    """Other faults, and guesses that fit almost as well."""


def rank(error: TorchError, decoded: Decoding, candidates: Iterable[Candidate]) -> Ranking:
    scores = {each: _score(error, decoded, each) for each in candidates}

    def order(each: Candidate) -> tuple[bool, bool, int]:
        # The current folder may have nothing to do with the post.
        is_meant = each.is_pasted or any(
            is_in(frame, each.place) for frame in error.frames + error.forward_frames
        )
        return _is_refused(error, each), is_meant and scores[each] >= _ENOUGH, scores[each]

    ranked: dict[str, Candidate] = {}
    for each in sorted(scores, key=order, reverse=True):
        ranked.setdefault(_squeezed(each.guess.source) if each.is_pasted else str(id(each)), each)
    if not ranked:
        return Ranking(None, False, ())
    best, *rest = ranked.values()
    if _is_refused(error, best):
        return Ranking(best, True, ())
    if scores[best] < _ENOUGH:
        return Ranking(None, False, tuple(each for each in (best, *rest) if each.is_pasted)[:_MAX_OTHERS])
    others = [
        each
        for each in rest
        if order(each)[1] == order(best)[1] and each.guess.rule in decoded.likely
        if (each.finding and each.guess.cure != best.guess.cure)
        or scores[each] >= max(scores[best] - _NEAR, _ENOUGH)
    ]
    return Ranking(best, False, tuple(others[:_MAX_OTHERS]))


def _score(error: TorchError, decoded: Decoding, candidate: Candidate) -> int:
    rule, finding = candidate.guess.rule, candidate.finding
    score = candidate.guess.weight + _PASTED * candidate.is_pasted + _from_tracebacks(error, candidate)
    score += 4 - min(decoded.likely.index(rule), 2) if rule in decoded.likely else -6
    return score + (
        _SEVERITIES[finding.severity] + _from_the_tensor(error, candidate, finding) if finding else 0
    )


def _is_refused(error: TorchError, candidate: Candidate) -> bool:
    """Whether the traceback ends on this line, for an error that torch raises on the write."""
    if error.kind.is_raised_by_backward:
        return False
    if error.through_view and error.kind is not Kind.LEAF:  # raised on the next use
        return False
    return any(
        _is_at(frame, candidate) for frame in ([error.installed] if error.installed else error.frames[-1:])
    )


def _from_tracebacks(error: TorchError, candidate: Candidate) -> int:
    related = [each for each in (candidate.finding.related if candidate.finding else ()) if each.cell is None]

    def is_evidence(frame: Frame) -> bool:
        return any(frame.line == each.line and is_in(frame, each.path) for each in related)

    score, frames = 0, error.frames + error.forward_frames
    if any(is_evidence(frame) for frame in error.forward_frames[-1:]):
        score = 12
    elif any(_is_at(frame, candidate) for frame in error.forward_frames[-1:]):
        # That line saved the tensor, which says little against it unless it also writes what it reads.
        score = 2
    elif any(
        is_in(frame, candidate.place) and 0 < candidate.guess.line - frame.line <= 5
        for frame in error.forward_frames
    ):
        score = 7
    # Every backward error ends on a backward, which says nothing for a guess about what it carries.
    is_telling = candidate.finding is not None or candidate.guess.rule is not Rule.CARRIED_GRAPH
    if is_telling and any(_is_at(frame, candidate) for frame in error.frames[-1:]):
        return score + 10
    if any(map(is_evidence, error.frames)):
        return score + 8
    return score + 2 * any(is_in(frame, candidate.place) for frame in frames)


def _from_the_tensor(error: TorchError, candidate: Candidate, finding: Finding) -> int:
    producer = nodes.op_name(error.node) if error.node else None
    savers = [error.failed_node] if error.failed_node else []
    if producer and (producer in ("t", "as_strided") or nodes.saves_its_output(producer)):
        savers.append("t" if producer == "as_strided" else producer)
    saver = nodes.family(finding.saved_by or "")
    score = 6 * bool(saver and saver in map(nodes.family, savers))
    score += 6 * bool(holds_integers(error) and _SAVE_INTEGERS.search(saver))
    sizes, lines = set(error.shape or ()), candidate.context.split("\n")
    score += 5 * (len(sizes) > 1 and any(sizes <= set(re.findall(r"\w+", line)) for line in lines))
    is_often = error.versions is not None and error.versions[0] - error.versions[1] > 2
    return score + 2 * (is_often and finding.rule is Rule.SLICE_OVERWRITTEN_IN_LOOP)


def _is_at(frame: Frame, candidate: Candidate) -> bool:
    if candidate.place == frame:
        return True
    if candidate.is_pasted or candidate.cell is not None:
        return bool(frame.source) and _squeezed(frame.source) == _squeezed(candidate.guess.source)
    return frame.line == candidate.guess.line and is_in(frame, candidate.place)


def _squeezed(source: str) -> str:
    return "".join(source.partition("#")[0].split())


def is_in(frame: Frame, path: Path | Frame) -> bool:
    """By name alone, since the program may have run on another machine."""
    return isinstance(path, Path) and re.split(r"[\\/]", frame.file)[-1] == path.name
