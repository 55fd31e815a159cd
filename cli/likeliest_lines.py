"""The answer to one error: the line that fits it best and its cure, then why, then what else fits."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_fix.cli import console
from autograd_fix.cli.console import UsageError, paint, printable
from autograd_fix.cli.discovery import Discovery
from autograd_fix.cli.settings import Layer, SettingsFinder
from autograd_fix.cli.text_report import place
from autograd_fix.explain import candidates, decoding, post, ranking
from autograd_fix.explain.candidates import POST, Candidate
from autograd_fix.explain.guesses import Cure
from autograd_fix.explain.message import Frame, Kind, TorchError
from autograd_fix.explain.thread import Question
from autograd_fix.findings import FAULTS, Finding, Preview
from autograd_fix.fixing.engine import Engine, automatic_jobs
from autograd_fix.fixing.workspace import Target, Workspace
from autograd_fix.source.document import Document
from autograd_fix.source.project import Scope

_MAX_FILES_GUESSED_IN = 50
"""In a larger project, a guess counts only in a file of the traceback."""
_MAX_CODE_WIDTH = 200
_WIDTH = 100
_NO_BREAK = "\0"


def is_too_wide() -> bool:
    """Whether the current folder is no project, and would take long to read."""
    return Path.cwd() in (Path.home(), Path(Path.cwd().anchor))


class Project:
    """The files in which an error's cause is sought, checked once for all the errors of a text."""

    def __init__(self, paths: list[Path], is_quiet: bool = False) -> None:
        found = Discovery(SettingsFinder(Layer.from_flags(minimal=False)))
        found.add_all(paths or ([] if is_too_wide() else [Path()]))
        if found.problems and not found.targets and not is_quiet:
            raise UsageError(found.problems[0].describe(console.display_path(found.problems[0].path)))
        targets = [replace(target, previews=FAULTS) for target in found.targets.values()]
        self.paths, self.workspace = [target.path for target in targets], Workspace()
        progress = None if is_quiet else console.ProgressBar()
        with Engine(targets, self.workspace, jobs=automatic_jobs(self.paths), progress=progress) as engine:
            report = engine.report()
        for problem in () if is_quiet else (*found.problems, *report.problems):
            console.complain(problem)
        self._faults: dict[Path, list[Finding]] = defaultdict(list)
        for finding in report.findings:
            if finding.severity in FAULTS:
                self._faults[finding.path].append(finding)

    def candidates(self, error: TorchError, decoded: decoding.Decoding) -> Iterator[Candidate]:
        for path in self.paths:
            is_named = any(ranking.is_in(frame, path) for frame in error.frames + error.forward_frames)
            if is_named or self._faults[path] or len(self.paths) <= _MAX_FILES_GUESSED_IN:
                yield from candidates.in_file(path, self._faults[path], error, decoded, self.workspace)


def _in_post(question: Question, decoded: decoding.Decoding) -> list[Candidate]:
    if not question.code:
        return []
    path = Path(POST).absolute()
    workspace = Workspace({path: Document.from_text(path, question.code).contents})
    with Engine([Target(path, Scope.alone(path), previews=FAULTS)], workspace) as engine:
        findings = engine.report().findings
    return candidates.in_file(path, findings, question.error, decoded, workspace)


def answer(question: Question, project: Project, colour: bool) -> Iterator[str]:
    error = question.error
    decoded = decoding.decode(error)
    found = [*project.candidates(error, decoded), *_in_post(question, decoded)]
    ranked = ranking.rank(error, decoded, [*found, *candidates.in_traceback(error, decoded)])
    if ranked.best is None:
        yield from (paint(line, "bold", colour) for line in paragraph(decoded.cause))
        for frame in error.forward_frames[-1:] if error.kind is Kind.OVERWRITTEN else ():
            yield from paragraph(f"The write comes after {frame}, which saved the tensor:")
            yield from _code([frame.source], "minus", colour)
        yield from (*paragraph(decoded.cure), "")
        unseen = (
            ""
            if ranked.others or error.forward_frames
            else " No line in the text or in the project shows this fault."
        )
        yield from paragraph(decoded.meaning + unseen)
    else:
        opening = "The cause is" if ranked.is_sure else "The likeliest cause is"
        yield from _line_and_cure(opening, ranked.best, question, colour)
        yield from ("", *paragraph(f"{ranked.best.guess.cause} {decoded.meaning}"))
        if error.is_of_hook and error.installed is None:
            yield from ("", *paragraph(f"The model may have more such writes. {decoded.cure}"))
    for other in ranked.others:
        yield from ("", *_line_and_cure("Another possible cause is", other, question, colour))


def paragraph(text: str) -> list[str]:
    """Wrapped, with each piece of code on one line."""
    width = max(min(shutil.get_terminal_size((_WIDTH, 24)).columns, _WIDTH), 40)
    joined = re.sub("`[^`]*`", lambda code: code[0].replace(" ", _NO_BREAK), printable(post.as_posted(text)))
    lines = textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace(_NO_BREAK, " ") for line in lines]


def _line_and_cure(opening: str, candidate: Candidate, question: Question, colour: bool) -> Iterator[str]:
    where = candidate.place
    named = (
        str(where)
        if isinstance(where, Frame)
        else _place(question, where, candidate.cell, candidate.guess.line)
    )
    yield paint(printable(f"{opening} {'' if named.startswith('line ') else 'at '}{named}:"), "bold", colour)
    yield from _code([candidate.guess.source], "minus", colour)
    cure = _cure(candidate, question)
    yield from paragraph(cure.advice)
    yield from _code(cure.code, "plus", colour)


def _place(question: Question, path: Path, cell: int | None, line: int) -> str:
    if path.name != POST:
        return place(console.display_path(path), cell, line)
    return (
        question.origins[min(line, len(question.origins)) - 1]
        if question.origins
        else f"line {line} of the text"
    )


def _code(lines: Sequence[str], style: str, colour: bool) -> Iterator[str]:
    for line in filter(None, lines):
        shown = printable(post.as_posted(line).expandtabs(4))[:_MAX_CODE_WIDTH]
        yield "    " + paint(shown, "minus" if line.startswith("- ") else style, colour)


def _cure(candidate: Candidate, question: Question) -> Cure:
    """The analysis's fix where it has one, since that has been checked."""
    fix = candidate.finding.fix if candidate.finding else None
    # A post leaves out its imports.
    previews = [
        e for e in (fix.previews if fix else ()) if not (candidate.is_pasted and e.after == ("import torch",))
    ]
    if fix is None or not previews or candidate.guess.overrides_fix:
        return candidate.guess.cure
    # The analysis resorts to copying all that is saved where it cannot see enough, as in most posts.
    if candidate.guess.cure.code and any("saved_tensors_hooks" in line for e in previews for line in e.after):
        return candidate.guess.cure
    advice, first = f"{fix.description[0].upper()}{fix.description[1:].rstrip('.:')}:", previews[0]
    if len(previews) == 1 and [line.strip() for line in first.before or first.following] == [
        candidate.guess.source
    ]:
        return Cure(advice, tuple(textwrap.dedent("\n".join(first.after + first.following)).split("\n")))
    return Cure(advice, tuple(line for each in previews for line in _patch(each, candidate, question)))


def _patch(preview: Preview, candidate: Candidate, question: Question) -> Iterator[str]:
    if (preview.path, preview.cell, preview.line) != (candidate.place, candidate.cell, candidate.guess.line):
        yield f"# at {_place(question, preview.path, preview.cell, preview.line)}"
    lines = textwrap.dedent("\n".join((*preview.before, *preview.after))).split("\n")
    for number, line in enumerate(lines):
        yield f"{'-' if number < len(preview.before) else '+'} {line}".rstrip()
