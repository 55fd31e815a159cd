"""`--interactive` and `--add-noqa`: what becomes of each finding in a round of fixes."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import TextIO

from autograd_fix.cli.console import emit
from autograd_fix.cli.text_report import Presentation, full
from autograd_fix.findings import Edit, Finding
from autograd_fix.fixing.noqa import Comments
from autograd_fix.fixing.plan import Key
from autograd_fix.fixing.workspace import Basis, Inspection, Workspace
from autograd_fix.rules import Rule
from autograd_fix.source.document import Document, SourceError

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
        self._documents: dict[Path, Document] = {}

    def __call__(
        self, inspections: Mapping[Path, Inspection], applied: Collection[Key]
    ) -> dict[Path, dict[int, list[Edit]]]:
        # Read them all now: a file may be edited, or be gone, by the time of its answer.
        self._documents = {}
        for path in (path for path, each in inspections.items() if each.findings):
            with contextlib.suppress(SourceError):
                document = self._workspace.document(path)
                if Basis.of(document).digest == inspections[path].bases[path].digest:
                    self._documents[path] = document
        return {path: self._edits(path, each) for path, each in inspections.items()}

    def _answers(self, path: Path, inspection: Inspection) -> dict[int, Answer]:
        return dict.fromkeys(range(len(inspection.findings)), Answer.SILENCE)

    def _edits(self, path: Path, inspection: Inspection) -> dict[int, list[Edit]]:
        answers = self._answers(path, inspection)
        edits = {index: inspection.edits[index] for index, each in answers.items() if each is Answer.FIX}
        silenced = {
            index: inspection.findings[index] for index, each in answers.items() if each is Answer.SILENCE
        }
        if silenced and (document := self._documents.get(path)):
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
        self._presentation, self._stream = replace(presentation, read=self._read), stream
        self._accepted_rules: set[Rule] = set()
        self._has_quit = False
        self._given: dict[Path, dict[int, tuple[object, Answer]]] = {}
        """For the findings of each file's last round that are still there: what each is, and its answer."""

    def __call__(
        self, inspections: Mapping[Path, Inspection], applied: Collection[Key]
    ) -> dict[Path, dict[int, list[Edit]]]:
        for path, index in applied:
            self._given.get(path, {}).pop(index, None)
        return super().__call__(inspections, applied)

    def _read(self, path: Path) -> Document:
        return self._documents.get(path) or self._workspace.document(path)

    def _answers(self, path: Path, inspection: Inspection) -> dict[int, Answer]:
        kinds = {
            index: (finding.cell, finding.rule, finding.message)
            for index in inspection.edits
            if not self._presentation.is_elsewhere(finding := inspection.findings[index])
        }
        earlier: dict[object, list[Answer]] = {}
        for kind, answer in self._given.get(path, {}).values():
            earlier.setdefault(kind, []).append(answer)
        # Findings of one kind keep their order when lines move. If one has come or gone, ask again.
        counts = Counter[object](kinds.values())
        known = {kind: iter(answers) for kind, answers in earlier.items() if len(answers) == counts[kind]}
        answers = {
            index: next(known[kind]) if kind in known else self._ask(inspection.findings[index])
            for index, kind in kinds.items()
        }
        self._given[path] = {index: (kinds[index], answer) for index, answer in answers.items()}
        return answers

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
