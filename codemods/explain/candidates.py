"""The lines that may be behind an error: the analysis's faults, and guesses from the syntax and traceback."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_fix.explain import loop_guesses, post, write_guesses
from autograd_fix.explain.decoding import Decoding
from autograd_fix.explain.guesses import Cure, Guess
from autograd_fix.explain.listing import Listing
from autograd_fix.explain.message import Frame, Kind, TorchError
from autograd_fix.findings import FAULTS, Finding
from autograd_fix.fixing.deep_stack import on_deep_stack
from autograd_fix.fixing.workspace import Workspace
from autograd_fix.rules import Rule
from autograd_fix.source.document import Document, SourceError

POST = "<pasted>"
"""The name under which the pasted code is checked."""


@dataclass(frozen=True)
class Candidate:
    place: Path | Frame
    """A file of the project, the post, or a line that only the traceback shows."""
    cell: int | None
    guess: Guess
    finding: Finding | None = None
    """The fault that the analysis sees there."""
    context: str = ""
    """The lines of that fault's evidence, and those that build the layers which they name."""

    @property
    def is_pasted(self) -> bool:
        return isinstance(self.place, Frame) or self.place.name == POST


def in_file(
    path: Path, findings: Sequence[Finding], error: TorchError, decoded: Decoding, workspace: Workspace
) -> list[Candidate]:
    try:
        document = workspace.document(path)
        tree = document.parse()
    except SourceError:
        return []  # the report has named it
    found = []
    for guess in _guesses(tree, document.text, error, decoded):
        cell, line = document.locate(guess.line)
        found.append(Candidate(path, cell, replace(guess, line=line)))
    for finding in findings:
        if finding.severity in FAULTS and finding.rule in decoded.rules:
            same = next((each for each in found if _is_same_fault(each, finding)), None)
            found = [each for each in found if each is not same]
            context = "\n".join(_evidence(finding, workspace))
            guess = _of_finding(finding, same.guess if same else None, document, decoded)
            found.append(Candidate(path, finding.cell, guess, finding, context))
    return found


def in_traceback(error: TorchError, decoded: Decoding) -> Iterator[Candidate]:
    """The line that torch refused, or that saved the tensor, as far as the traceback quotes it."""
    is_late = error.kind.is_raised_by_backward
    if error.installed is not None and error.kind not in (Kind.SECOND_BACKWARD, Kind.INFERENCE_TENSOR):
        yield _in_installed_model(error.installed, error, decoded)
        return
    for frame in (error.forward_frames if is_late else error.frames)[-1:]:
        code = post.program_in(frame.source)
        guesses = _guesses(ast.parse(code), code, error, decoded)
        if not (guesses or is_late) and code:
            rule = next(iter(decoded.rules), Rule.SHARED_VIEW_WRITTEN)
            guesses = [Guess(1, frame.source, rule, 0, decoded.cause, Cure(decoded.cure))]
        yield from (Candidate(frame, None, replace(each, line=frame.line)) for each in guesses)


def _in_installed_model(frame: Frame, error: TorchError, decoded: Decoding) -> Candidate:
    cure = Cure(
        "That is in an installed package. Once you have built the model, make its writes out of place:",
        ("import autograd_fix", "autograd_fix.out_of_place(model)"),
    )
    if error.kind is Kind.OVERWRITTEN:
        cause = "This line saved a tensor for the backward pass, and a later write changed that tensor."
        return Candidate(
            frame, None, Guess(frame.line, frame.source, Rule.SAVED_TENSOR_OVERWRITTEN, 0, cause, cure)
        )
    return Candidate(frame, None, Guess(frame.line, frame.source, decoded.rules[0], 0, decoded.cause, cure))


def _guesses(tree: ast.Module, text: str, error: TorchError, decoded: Decoding) -> list[Guess]:
    def read() -> list[Guess]:
        listing = Listing(tree, text)
        found = [
            *write_guesses.guesses(listing, error, decoded.rules[0]),
            *loop_guesses.guesses(listing, error),
        ]
        return [each for each in found if each.rule in decoded.rules]

    # Neither message is about the write alone: the cure may lie where the tensor was made.
    return [] if error.kind in (Kind.INFERENCE_TENSOR, Kind.NO_GRAD_VIEW) else on_deep_stack(read)


def _is_same_fault(candidate: Candidate, finding: Finding) -> bool:
    guess = candidate.guess
    if candidate.finding or guess.rule.is_of_training != finding.rule.is_of_training:
        return False
    # The analysis reports a carried graph on the step. A poster wants the line that carries it.
    if candidate.is_pasted and guess.rule is finding.rule is Rule.CARRIED_GRAPH:
        return True
    return (candidate.cell, guess.line) == (finding.cell, finding.span.line)


def _of_finding(finding: Finding, guess: Guess | None, document: Document, decoded: Decoding) -> Guess:
    cause = f"{finding.message[0].upper()}{finding.message[1:].rstrip('.')}."
    if guess is None:
        source = _line(document, finding.cell, finding.span.line)
        advice = decoded.cure if finding.rule in decoded.likely[:2] else _choices(finding.rule)
        return Guess(finding.span.line, source, finding.rule, 0, cause, Cure(advice))
    is_exact = finding.severity == "error" and not finding.rule.is_of_training
    return replace(guess, rule=finding.rule, cause=cause if is_exact else guess.cause)


def _choices(rule: Rule) -> str:
    return next(
        (text for text, _ in rule.choices), "Write into a clone, or assign the result to a new tensor."
    )


def _line(document: Document, cell: int | None, number: int) -> str:
    return document.text.split("\n")[document.text_line(number, cell) - 1].strip()


def _evidence(finding: Finding, workspace: Workspace) -> Iterator[str]:
    for each in finding.related:
        document = workspace.document(each.path)
        yield (line := _line(document, each.cell, each.line))
        for other in document.text.split("\n"):
            name, is_assigned, _ = other.strip().partition(" = ")
            if is_assigned and f"{name}(" in line:
                yield other
