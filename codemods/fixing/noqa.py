"""`noqa` comments: what they silence, and the edit that adds a code to one."""

from __future__ import annotations

import re
from collections.abc import Iterable

from autograd_fix.findings import Edit, Span
from autograd_fix.rules import Rule
from autograd_fix.source.document import Document
from autograd_fix.source.masking import STRING_PATTERN

_NOQA = re.compile(
    r"#\s*(?P<whole_file>autograd-fix\s*:\s*)?noqa\b(?:\s*:\s*(?P<codes>(?:[A-Z]+[0-9]+[\s,]*)*))?",
    re.IGNORECASE,
)
_TOKEN = re.compile(STRING_PATTERN + r"|(#[^\n]*)|\\\n", re.DOTALL)


class Comments:
    """Lines are those of the document's text."""

    def __init__(self, document: Document) -> None:
        self._document = document
        code = document.code if document.kind == "notebook" else document.text
        self._lines = document.text.split("\n")
        self._comments: dict[int, str] = {}
        self._continued: set[int] = set()
        """The lines that end inside a string or in a backslash, and so can hold no comment."""
        line, position = 1, 0
        for token in _TOKEN.finditer(code):
            line, position = line + code.count("\n", position, token.start()), token.start()
            self._continued.update(range(line, line + token[0].count("\n")))
            if token[1]:
                self._comments[line] = token[1]
        self._silenced: set[tuple[int | None, Rule]] = {
            (None if noqa["whole_file"] else line, rule)
            for line, comment in self._comments.items()
            for noqa in _NOQA.finditer(comment)
            for rule in Rule
            if noqa["codes"] is None or rule.code in noqa["codes"].upper()
        }

    def line_for(self, line: int) -> int:
        """The first from this one on that can end in a comment."""
        while line in self._continued:
            line += 1
        return line

    def silence(self, span: Span, rule: Rule) -> bool:
        return any((line, rule) in self._silenced for line in (None, self.line_for(span.line), span.end_line))

    def adding(self, line: int, rules: Iterable[Rule]) -> Edit:
        """The codes join the line's own list, if it has one."""
        text, comment = self._lines[line - 1], self._comments.get(line, "")
        codes = ", ".join(sorted({rule.code for rule in rules}))
        own = next(
            (each for each in _NOQA.finditer(comment) if each["codes"] and not each["whole_file"]), None
        )
        if own is None:
            column, addition = len(text.rstrip()), f"  # noqa: {codes}"
        else:
            column = len(text) - len(comment) + own.start("codes") + len(own["codes"].rstrip(", \t"))
            addition = f", {codes}"
        end = len(text) if own is None else column
        return Edit(self._document.path, Span(line, column + 1, line, end + 1), addition)
