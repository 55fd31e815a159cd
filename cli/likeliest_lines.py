"""The end of `explain`: the lines that best fit an error, from the pasted code and the project."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_fix.cli import PROGRAM, console
from autograd_fix.cli.console import UsageError, paint, printable
from autograd_fix.cli.discovery import Discovery
from autograd_fix.cli.settings import Layer, SettingsFinder
from autograd_fix.cli.summary import counted
from autograd_fix.cli.text_report import Presentation, before_and_after, cure, headline, place
from autograd_fix.explain import candidates, ranking
from autograd_fix.explain.candidates import POST, Candidate, Standing
from autograd_fix.explain.message import TorchError
from autograd_fix.findings import SEVERITIES
from autograd_fix.fixing.engine import Engine, automatic_jobs
from autograd_fix.fixing.workspace import Target, Workspace
from autograd_fix.rules import Rule
from autograd_fix.source.document import Document
from autograd_fix.source.project import Scope

_SHOWN = 3


def likeliest_lines(
    error: TorchError, rules: Sequence[Rule], code: str, paths: list[Path], colour: bool
) -> Iterator[str]:
    targets, workspace = _project(paths), Workspace()
    if not paths and _is_too_wide():
        yield f"To match it with your code, name the project: `{PROGRAM} explain - PATH`."
    files = len(targets)
    if code:
        pasted = Path(POST).absolute()
        workspace.replace(pasted, Document.from_text(pasted, code).contents)
        targets.insert(0, Target(pasted, Scope.alone(pasted), previews=SEVERITIES))
    fits = ranking.rank(error, rules, _candidates(error, targets, workspace))
    yield f"To be sure, `{PROGRAM} run SCRIPT` watches the real program and names the line."
    if not fits:
        yield f"Nothing fits: no write in the text, nor in the project's {counted(files, 'file')}."
        return
    yield from ("", "The likeliest lines:" if len(fits) > 1 else "The likeliest line:")
    for fit in fits[:_SHOWN]:
        yield from _shown(fit, len(fits) == 1, Presentation(colour))
    if fits[0].candidate.standing < Standing.SUSPECT and Rule.CARRIED_GRAPH in rules:
        yield "The other cause is out of sight: a carried graph, kept from an earlier iteration."


def _is_too_wide() -> bool:
    return Path.cwd() in (Path.home(), Path(Path.cwd().anchor))


def _project(paths: list[Path]) -> list[Target]:
    found = Discovery(SettingsFinder(Layer.from_flags(minimal=False)))
    found.add_all(paths or ([] if _is_too_wide() else [Path()]))
    if found.problems and not found.targets:
        raise UsageError(found.problems[0].describe(console.display_path(found.problems[0].path)))
    for problem in found.problems:
        console.complain(problem)
    return [replace(target, previews=SEVERITIES) for target in found.targets.values()]


def _candidates(error: TorchError, targets: list[Target], workspace: Workspace) -> list[Candidate]:
    jobs = automatic_jobs([target.path for target in targets])
    with Engine(targets, workspace, jobs=jobs, progress=console.ProgressBar()) as engine:
        report = engine.report()
    for problem in report.problems:
        console.complain(problem)
    found = candidates.from_report(report, workspace)
    with_candidates = {each.path for each in found}
    for path in (target.path for target in targets):
        is_named = any(ranking.is_in(frame, path) for frame in error.frames[-1:])
        has_fault = any(each.standing >= Standing.SUSPECT for each in found) if is_named else False
        if (
            not with_candidates
            or (is_named and not has_fault)
            or (path.name == POST and path not in with_candidates)
        ):
            found += candidates.by_syntax(path, workspace)
    return list({(each.path, each.cell, each.line): each for each in reversed(found)}.values())[::-1]


def _shown(fit: ranking.Fit, is_alone: bool, presentation: Presentation) -> Iterator[str]:
    each, finding = fit.candidate, fit.candidate.finding
    where = printable(place(presentation.name(each.path), each.cell, each.line))
    yield (
        headline(finding, presentation)
        if finding
        else paint(f"{where}:", "bold", presentation.colour) + " writes in place"
    )
    yield f"    {printable(each.source)}"
    usual = "it is the one write in sight" if is_alone else "it is an in-place write"
    usual = "its code has the shape of this fault" if each.standing >= Standing.SUSPECT else usual
    yield f"    why: {printable('; '.join(fit.reasons) or usual)}"
    if finding and finding.fix and finding.fix.previews:
        yield f"    {cure(finding.fix)}"
        for preview in finding.fix.previews:
            yield from (f"      {line}" for line in before_and_after(preview, finding, presentation))
    elif finding and finding.rule.choices:
        for number, (text, code) in enumerate(finding.rule.choices, 1):
            yield from (f"    choice {number}: {text}", *(f"      {line}" for line in code))
