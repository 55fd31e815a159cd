"""The last lines of a run: what was found and done, and what to run next."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from autograd_fix.cli import PROGRAM
from autograd_fix.cli.console import printable
from autograd_fix.cli.text_report import Presentation, place
from autograd_fix.findings import Finding
from autograd_fix.fixing.engine import FileChange, Report
from autograd_fix.source.errors import NOT_PYTHON

Mode = Literal["report", "diff", "write"]

_MAX_REPEATED_ERRORS = 10
_WARNINGS_THAT_BURY = 3


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True)
class Summary:
    mode: Mode
    report: Report
    changes: Sequence[FileChange]
    presentation: Presentation
    files: int
    arguments: Sequence[str]
    """The paths as the user gave them."""
    generated: int = 0
    verbose: bool = False
    silenced: int = 0
    """How many of the changes are `noqa` comments."""

    def lines(self) -> list[str]:
        return [
            *self._repeated_errors(),
            *self._totals(),
            *self._other_fixes(),
            *self._withdrawn(),
            *self._declined(),
            *self._unfinished(),
            *self._next_step(),
        ]

    @property
    def _checked(self) -> int:
        return self.files - len(self.report.unchecked)

    def _of_severity(self, severity: str) -> list[Finding]:
        return [finding for finding in self.report.findings if finding.severity == severity]

    def _command(self, *flags: str) -> str:
        paths = shlex.join(self.arguments) if len(self.arguments) <= 3 else "PATH..."
        return f"`{printable(' '.join([PROGRAM, *flags, paths]).strip())}`"

    def _repeated_errors(self) -> list[str]:
        """Errors come first, so a long report scrolls them out of sight."""
        errors = self._of_severity("error")
        if not errors or len(self._of_severity("warning")) <= _WARNINGS_THAT_BURY:
            return []
        places = [place(self.presentation.name(each.path), each.cell, each.span.line) for each in errors]
        more = len(places) - _MAX_REPEATED_ERRORS
        listed = ", ".join(places[:_MAX_REPEATED_ERRORS]) + (f" and {more} more" if more > 0 else "")
        return [f"Errors at {printable(listed)}. --minimal leaves out the warnings."]

    def _totals(self) -> list[str]:
        counts = Counter(finding.severity for finding in self.report.findings)
        found = ", ".join(counted(number, severity) for severity, number in counts.items())
        if self.changes:
            fixes = sum(change.fixes for change in self.changes) - self.silenced
            verbs = ("fixed", "silenced") if self.mode == "write" else ("would fix", "would silence")
            done = (
                f"{verb} {counted(n, 'finding')}"
                for verb, n in zip(verbs, (fixes, self.silenced), strict=True)
                if n > 0
            )
            what = " and ".join(done).capitalize()
            lines = [f"{what} in {counted(len(self.changes), 'file')}; {found or 'nothing'} left."]
        elif self._checked:
            but = (
                ", but could not follow all of it" if not found and self.report.notes_of("unfinished") else ""
            )
            lines = [f"Found {found or 'nothing'} in {counted(self._checked, 'file')}{but}."]
        else:
            lines = [] if self.report.problems else ["Found no Python file or notebook to check."]
        if unread := self.files - self._checked:
            lines.append(f"{counted(unread, 'file')} {'was' if unread == 1 else 'were'} not checked.")
        if failed := len({problem.path for problem in self.report.problems}) - unread:
            lines.append(f"{counted(failed, 'file')} could not be done in full.")
        if any(each.cell is None and each.cause.startswith(NOT_PYTHON) for each in self.report.problems):
            lines.append(f"For pasted text, such as a post or a traceback, use `{PROGRAM} explain FILE`.")
        if self.generated:
            lines.append(f"Skipped {counted(self.generated, 'generated file')}; name one to check it.")
        return lines

    def _other_fixes(self) -> list[str]:
        lines = []
        if self._faults("unsafe"):
            lines.append(f"There is a fix for {self._faults('unsafe')} that needs --unsafe-fixes.")
        elsewhere = filter(self.presentation.is_elsewhere, self.report.findings)
        for command, number in Counter(map(self.presentation.command_for, elsewhere)).items():
            what = f"{number} fixes" if number > 1 else "the fix"
            lines.append(f"`{printable(command)}` applies {what} in a file that was not named.")
        return lines

    def _next_step(self) -> list[str]:
        here = [each for each in self.report.findings if not self.presentation.is_elsewhere(each)]
        safe = sum(each.fix is not None and each.fix.safety == "safe" for each in here)
        cure = f"`{PROGRAM} cure SCRIPT`"
        if self.mode == "report" and self._faults("safe"):
            rest = (
                " Without --minimal it shows those of the warnings too."
                if self._of_severity("warning")
                else ""
            )
            command = self._command("--minimal", "--diff")
            return [f"Next, {command} shows the fix for {self._faults('safe')}.{rest}"]
        if self.mode == "diff" and self.changes:
            return ["Next, run the same command with --write in place of --diff to apply the patch."]
        if any(each.severity != "warning" for each in here):
            return [f"Next, {cure} runs your training script, and proves a patch for what really fails."]
        if self.mode == "report" and safe:
            return [
                f"Next, {self._command('--diff')} shows the safe fixes ({safe}), and --write applies them."
            ]
        if sum(change.fixes for change in self.changes) > self.silenced:
            return ["Next, run your formatter and your tests."]
        if self.changes or self.report.findings or not self._checked:
            return []
        return [f"Finding no error is no proof. If a training crashes, {cure} finds the fault by running it."]

    def _faults(self, safety: str) -> str:
        """Such as `2 errors and 1 suspect`, of those whose fix has this safety."""
        counts = Counter(
            each.severity
            for each in self.report.findings
            if each.fix and each.fix.safety == safety and not self.presentation.is_elsewhere(each)
        )
        return " and ".join(counted(counts[name], name) for name in ("error", "suspect") if counts[name])

    def _withdrawn(self) -> list[str]:
        notes = self.report.notes_of("withdrawn")
        places = (place(self.presentation.name(each.path), each.cell, each.span.line) for each in notes)
        pairs = zip(places, notes, strict=True)
        return [printable(f"Withdrew the fix for {where}, because {note.reason}.") for where, note in pairs]

    def _declined(self) -> list[str]:
        declined = self.report.notes_of("declined")
        if not declined:
            return []
        total = f"Declined {counted(len(declined), 'in-place write')} with no safe rewrite"
        lines = [f"{total}:" if self.verbose else f"{total}; --verbose gives the reasons."]
        if self.verbose:
            reasons = Counter(each.reason for each in declined).most_common()
            lines += [f"{number:>6}  {printable(reason)}" for reason, number in reasons]
        if unknown := sum(each.needs_assume_tensors for each in declined):
            lines.append(
                f"The target of {unknown} of them may not be a tensor. If it is, pass --assume-tensors."
            )
        return lines

    def _unfinished(self) -> list[str]:
        count = len(self.report.notes_of("unfinished"))
        where = "." if self.verbose else "; --verbose names them."
        return [f"Could not follow {counted(count, 'function')} to the end{where}"] if count else []


def note_lines(report: Report, presentation: Presentation) -> list[str]:
    return [
        printable(
            f"{place(presentation.name(each.path), each.cell, each.span.line)}:{each.span.column}: "
            f"{each.kind}: {each.reason}{f' ({each.detail})' if each.detail else ''}"
        )
        for each in report.notes
    ]
