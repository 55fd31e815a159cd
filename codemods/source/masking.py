"""Code in which what `ast.parse` refuses is covered by plain Python of the same shape."""

from __future__ import annotations

import ast
import keyword
import re
import warnings
from dataclasses import dataclass

STRING_PATTERN = r"""'''(?:\\.|[^\\])*?'''|\"""(?:\\.|[^\\])*?\"""|'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*\""""
"""A string literal, for the scans that `tokenize` is too slow or too strict for. Needs `re.DOTALL`."""

_TOKEN = re.compile(STRING_PATTERN + r"|#[^\n]*|\\\n|[\n()\[\]{}]", re.DOTALL)
_ASYNC_KEYWORD = re.compile(STRING_PATTERN + r"|#[^\n]*|\b(async)(?=\s*=[^=])", re.DOTALL)
_IDENTIFIER = re.compile(r"[^\W\d]\w*")
_NOT_LINE_FEED = re.compile(r"[^\n]")


@dataclass(frozen=True)
class Masked:
    code: str
    opaque_names: frozenset[str] = frozenset()
    hidden: tuple[str, ...] = ()
    """The covered pieces of text, which every fix has to keep."""


def parse_quietly(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # invalid escapes and the like are not our business
        return ast.parse(code)


def parses(code: str) -> bool:
    try:
        parse_quietly(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def mask_async_keyword(code: str) -> Masked | None:
    """`.cuda(async=True)` was valid up to Python 3.6. None if the code has another fault."""
    masked = _ASYNC_KEYWORD.sub(lambda found: "asyn_" if found[1] else found[0], code)
    return Masked(masked, hidden=("async",)) if masked != code and parses(masked) else None


def identifiers(text: str) -> frozenset[str]:
    return frozenset(name for name in _IDENTIFIER.findall(text) if not keyword.iskeyword(name))


def covered(text: str, head: str = "", tail: str = "") -> str:
    """Blanks in the shape of `text`, which start with `head` and end with `tail`."""
    blanks = _NOT_LINE_FEED.sub(" ", text)
    return head + blanks[len(head) : len(blanks) - len(tail)] + tail


def end_of_logical_line(code: str, start: int) -> int:
    """The offset after the first line feed that is outside brackets and strings."""
    depth = 0
    for token in _TOKEN.finditer(code, start):
        if token[0] == "\n" and depth <= 0:
            return token.end()
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
    return len(code)


def longest_chain(code: str) -> int:
    """The most characters of code between commas in one statement, which bounds the depth of its tree."""
    code = re.sub(STRING_PATTERN + r"|#[^\n]*| +", "", code, flags=re.DOTALL)
    longest = start = 0
    while start < len(code):
        end = end_of_logical_line(code, start)
        longest, start = max(longest, *map(len, code[start:end].split(","))), end
    return longest
