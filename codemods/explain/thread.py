"""Split a thread or a log into its errors, each with the code and the traceback nearest to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import pairwise

from autograd_fix.explain import message, post
from autograd_fix.explain.message import Kind, Mention, TorchError

_MAX_MENTIONS = 40
"""A log may repeat its error without end."""
_REACH = post.MAX_LINES // 2
_SPEAKS_OF_AUTOGRAD = re.compile("in.?place|backward", re.IGNORECASE)
_TRACEBACK = re.compile(r"Traceback \(most recent call last\)|Error detected in ")
_NEXT_POST = re.compile(
    r"^\W{0,4}(?:[-=_*]{3,}\s*$|(?:reply|comment|post|answer)(?: #?\d+| by| from|:)|@\w+[:,]"
    r"|[\w.-]+\W{0,3} (?:commented|replied|wrote|said)\b|(?:hi|hello|hey)\b)"
    r"|\b(?:same|similar) (?:here|issue|problem|question)|\bme too\b|\bI(?:'m| am)? also\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Question:
    error: TorchError
    code: str
    """The program, on the lines that it has in the whole text. Empty if there is none."""
    line: int
    """Where the message stands."""
    origins: tuple[str, ...] = ()
    """If the code is that of a notebook's cells, the place of each of its lines."""


def questions_in(text: str) -> list[Question]:
    """One for each different error, in the order of the text."""
    text = message.plain_text(text)
    lines, mentions = text.split("\n"), message.mentions(text)
    if not mentions:
        code = post.program_in(text)
        is_asked = code and _SPEAKS_OF_AUTOGRAD.search(text)
        return [Question(TorchError(Kind.OVERWRITTEN), code, 1)] if is_asked else []
    if len(mentions) > _MAX_MENTIONS:
        lines, mentions = lines[: mentions[_MAX_MENTIONS - 1].last + 1], mentions[:_MAX_MENTIONS]
    program = post.program_in("\n".join(lines)).split("\n") if len(mentions) > 1 else []
    has_code = [bool(line.strip()) for line in program] + [False] * len(lines)
    repeated: set[int] = set()
    while True:
        spans = pairwise(_cuts(lines, has_code, mentions))
        questions = [
            _question(lines, range(*span), each, repeated) for span, each in zip(spans, mentions, strict=True)
        ]
        kept = [each for index, each in enumerate(mentions) if not _is_repeat(questions, index)]
        if len(kept) == len(mentions):
            return _with_shared_code(questions, lines)
        repeated |= _lines_of(mentions) - _lines_of(kept)
        mentions = kept


def _lines_of(mentions: list[Mention]) -> set[int]:
    return {number for each in mentions for number in range(each.first, each.last + 1)}


def _question(lines: list[str], part: range, mention: Mention, repeated: set[int]) -> Question:
    """`repeated` are the lines that only quote an error, which may be another poster's."""
    part = range(max(part.start, mention.first - _REACH), min(part.stop, mention.first + _REACH))
    own = "\n".join(lines[number] for number in part if number not in repeated)
    error = message.parse(own, mention.kind) or TorchError(mention.kind)
    code = post.program_in("\n".join(lines[part.start : part.stop]))
    return Question(error, code and "\n" * part.start + code, mention.first + 1)


def _is_repeat(questions: list[Question], index: int) -> bool:
    """Whether it is a title, a quotation or another rank's copy of an error that stays."""
    this = questions[index]
    alike = [each for each in questions if each.error.kind is this.error.kind and each is not this]
    if not (this.error.versions or this.error.node or this.error.frames):
        is_title = this.line == 1 and any(each.line > 1 for each in alike)
        if is_title or any(each.error.versions for each in alike):
            return True
    return any(
        _bare(each.error) == _bare(this.error)
        and (not (each.error.frames and this.error.frames) or each.error.frames == this.error.frames)
        and not (each.code and this.code and each.code.split() != this.code.split())
        and (each.line > 1 or bool(each.error.versions or each.error.node or each.error.frames))
        for each in questions[:index]
    )


def _bare(error: TorchError) -> TorchError:
    return replace(error, failed_node=None, frames=(), forward_frames=(), installed=None)


def _cuts(lines: list[str], has_code: list[bool], mentions: list[Mention]) -> list[int]:
    """The first line of each error's part of the text, and the end of the last."""
    cuts = [0]
    limits = [*(each.first for each in mentions[2:]), len(lines)]
    for (earlier, later), limit in zip(pairwise(mentions), limits, strict=False):
        start = earlier.last + 1
        end = next((n for n in range(start, later.first) if _TRACEBACK.search(lines[n])), later.first)
        gaps = _gaps(has_code, start, end)
        # Where the style is clear, each poster has code: both before the message, or both after it.
        code_before, code_after = any(has_code[cuts[-1] : start]), any(has_code[end:limit])
        if len(gaps) > 1 and code_before != code_after:
            gaps = gaps[:-1] if code_before else gaps[1:]
        widest = max(gaps, key=lambda gap: sum(len(lines[n].strip()) for n in gap))
        blank = next((n for n in widest if not lines[n].strip()), widest.stop)
        openings = [n for n in range(start, end) if not has_code[n] and _opens_post(lines, n)]
        cuts.append(max(openings[-1] if openings else blank, start))
    return [*cuts, len(lines)]


def _gaps(has_code: list[bool], start: int, end: int) -> list[range]:
    """The runs of lines before, between and after the code."""
    code = [start - 1, *(n for n in range(start, end) if has_code[n]), end]
    gaps = [range(above + 1, below) for above, below in pairwise(code)]
    return [gap for index, gap in enumerate(gaps) if gap or index in (0, len(gaps) - 1)]


def _opens_post(lines: list[str], number: int) -> bool:
    heads_traceback = any(_TRACEBACK.search(line) for line in lines[number + 1 : number + 2])
    is_rule = not lines[number].strip("- ")  # a notebook draws one above each traceback
    return _NEXT_POST.search(lines[number][:200]) is not None and not (is_rule and heads_traceback)


def _with_shared_code(questions: list[Question], lines: list[str]) -> list[Question]:
    """One poster often shows one program, and the errors of two attempts."""
    shared = list(questions)
    for index, (earlier, later) in enumerate(pairwise(questions)):
        if not any(_opens_post(lines, number) for number in range(earlier.line, later.line)):
            code = shared[index].code
            shared[index] = replace(shared[index], code=code or later.code)
            shared[index + 1] = replace(later, code=later.code or code)
    return shared
