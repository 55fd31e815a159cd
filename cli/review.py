"""`--interactive` and `--add-noqa`: what becomes of each finding in a round of fixes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import TextIO

from autograd_fix.cli.console import emit
from autograd_fix.cli.text_report import Presentation, full
from autograd_fix.findings import Edit, Finding
from autograd_fix.noqa import Comments
from autograd_fix.rules import Rule
from autograd_fix.workspace import Inspection, Workspace

_QUESTION = "Apply this fix? [y]es, [n]o, [a]ll of {}, [s]ilence it with a noqa, [q]uit: "
_WORDS = {"yes": "y", "no": "n", "all": "a", "silence": "s", "noqa": "s", "quit": "q"}


class Answer(Enum):
    LEAVE = "leave"
    FIX = "fix"
    SILENCE = "silence"


class Silencer:
    """Gives every finding a `noqa`."""

    def __init__(self, workspace: Workspace) -> None:
        self.silenced = 0
        self._workspace = workspace

    def __call__(self, inspections: Mapping[Path, Inspection]) -> dict[Path, dict[int, list[Edit]]]:
        return {path: self._edits(path, each) for path, each in inspections.items()}

    def _answers(self, inspection: Inspection) -> dict[int, Answer]:
        return dict.fromkeys(range(len(inspection.findings)), Answer.SILENCE)

    def _edits(self, path: Path, inspection: Inspection) -> dict[int, list[Edit]]:
        answers = self._answers(inspection)
        edits = {index: inspection.edits[index] for index, each in answers.items() if each is Answer.FIX}
        silenced = {
            index: inspection.findings[index] for index, each in answers.items() if each is Answer.SILENCE
        }
        if silenced:
            document = self._workspace.document(path)
            comments = Comments(document)
            lines = {
                index: comments.line_for(document.text_line(each.span.line, each.cell))
                for index, each in silenced.items()
            }
            rules: dict[int, set[Rule]] = {}
            for index, line in lines.items():
                rules.setdefault(line, set()).add(silenced[index].rule)
            edits |= {index: [comments.adding(line, rules[line])] for index, line in lines.items()}
            self.silenced += len(silenced)
        return edits


class Interview(Silencer):
    """Asks about each fix. A later round asks only about what the earlier fixes have brought to light."""

    def __init__(self, workspace: Workspace, presentation: Presentation, stream: TextIO) -> None:
        super().__init__(workspace)
        self._presentation, self._stream = presentation, stream
        self._accepted_rules: set[Rule] = set()
        self._has_quit = False
        self._earlier: dict[object, Answer] = {}

    def _answers(self, inspection: Inspection) -> dict[int, Answer]:
        answers, given = {}, dict(self._earlier)
        for index in inspection.edits:
            finding = inspection.findings[index]
            if not self._presentation.is_elsewhere(finding):
                key = self._key(finding)
                answer = answers[index] = self._earlier.get(key) or self._ask(finding)
                # Of two alike, one may have been refused.
                given[key] = answer if given.get(key, answer) is answer else Answer.LEAVE
        self._earlier = given
        return answers

    def _key(self, finding: Finding) -> object:
        """It stays the same when lines move, and when another fix edits its line."""
        return finding.path, finding.cell, finding.rule, finding.message

    def _ask(self, finding: Finding) -> Answer:
        if self._has_quit or finding.rule in self._accepted_rules:
            return Answer.LEAVE if self._has_quit else Answer.FIX
        emit(full([finding], self._presentation), self._stream)
        word = ""
        while word not in _WORDS.values():
            emit(_QUESTION.format(finding.rule.code), self._stream)
            line = sys.stdin.buffer.readline().decode(errors="replace") if sys.stdin else ""
            word = _WORDS.get(line.strip().lower(), line.strip().lower()) if line else "q"
            emit("" if line and sys.stdin.isatty() else "\n", self._stream)
        self._has_quit = word == "q"
        self._accepted_rules |= {finding.rule} if word == "a" else set()
        return {"y": Answer.FIX, "a": Answer.FIX, "s": Answer.SILENCE}.get(word, Answer.LEAVE)
