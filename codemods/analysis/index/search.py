"""Plain searches for a name in source text. They only pick what to parse or to walk, and decide nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator

_WORD_CHARACTER = re.compile(r"\w")
_OPENING = re.compile(r"(?:[\s\\)]|#[^\n]*\n)*\(")


def offsets(text: str, word: str) -> Iterator[int]:
    """Where the whole word stands. For a name that is sought once, a pattern costs far more than `find`."""
    offset = text.find(word)
    while offset >= 0:
        joined_before = offset and _WORD_CHARACTER.match(text, offset - 1)
        if not joined_before and not _WORD_CHARACTER.match(text, offset + len(word)):
            yield offset
        offset = text.find(word, offset + 1)


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def has_word(text: str, word: str) -> bool:
    return next(offsets(text, word), -1) >= 0


def may_call(text: str, word: str) -> bool:
    """Whether a bracket follows the word somewhere."""
    return any(_OPENING.match(text, offset + len(word)) for offset in offsets(text, word))
