"""A file's top-level functions and classes, found in its text so that it need not be parsed."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import pairwise

from autograd_fix.analysis.index.source_files import word_endings

_HEAD = re.compile(r"\n(?:def|class) +(\w+)")


class TopLevel:
    def __init__(self, text: str) -> None:
        heads = list(_HEAD.finditer("\n" + text))
        self._text = text
        self._names = [head[1] for head in heads]
        self._starts = [head.start() for head in heads]
        self._mentioning: dict[str, set[int]] = {}

    def mentioning(self, words: Iterable[str]) -> list[str]:
        found: set[int] = set()
        for word in words:
            if word not in self._mentioning:
                offsets = word_endings(self._text, word)
                self._mentioning[word] = {bisect_right(self._starts, offset) - 1 for offset in offsets}
            found |= self._mentioning[word]
        return [self._names[index] for index in sorted(found) if index >= 0]

    def functions_with(self, pattern: re.Pattern[str]) -> list[str]:
        spans = pairwise([*self._starts, len(self._text)])
        return [
            name
            for name, (start, end) in zip(self._names, spans, strict=True)
            if self._text.startswith("def", start) and pattern.search(self._text, start, end)
        ]
