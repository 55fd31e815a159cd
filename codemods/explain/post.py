"""Recover a program from a forum post: prose, blocks of code at any indentation, and tracebacks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from autograd_fix.explain.message import plain_text
from autograd_fix.source.masking import parse_quietly

MAX_LINES = 5_000
"""Of a longer text, which is a log, only the end is searched for code."""
_MAX_STATEMENT_LINES = 30
_PREFIX = re.compile(r"^(?:> ?)+(?!>)|^\s*(?:>>>|\.\.\.|In \[\d+\]:) ?")
_FRAME = re.compile(r'\s*(?:\[\w+\]:\s*)?File ".*", line \d+')
_CLAUSE = re.compile(r"(elif|else|except|finally|try)\b")
_MEANINGFUL = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom)


@dataclass
class _Statement:
    first: int
    indent: int
    lines: list[str]
    opens_block: bool
    follows_gap: bool
    """Whether prose or a blank line comes before it."""


@dataclass
class _Block:
    head: _Statement
    body_indent: int | None = None


def program_in(text: str) -> str:
    """The code, on the lines that it has in the text, with all else blank. Empty if there is none."""
    lines = plain_text(text).expandtabs(4).split("\n")
    start = max(0, len(lines) - MAX_LINES)
    statements = list(_statements([_without_markup(line) for line in lines[start:]]))

    def laid_out(nested: Iterable[tuple[_Statement, int]]) -> str:
        code = [""] * len(lines)
        for statement, depth in nested:
            first, (head, *rest) = start + statement.first, statement.lines
            code[first : first + len(statement.lines)] = ["    " * depth + head, *rest]
        return "\n".join(code) + "\n"

    program = laid_out(_nested(statements))
    if not _parsed(program):  # its blocks make no sense, but each statement does
        program = laid_out((each, 0) for each in statements if _parsed("\n".join(each.lines)))
    return program if program.strip() else ""


def _without_markup(line: str) -> str:
    line = _PREFIX.sub("", line.rstrip(), count=1) if not line.startswith(">>>") else line[4:].rstrip()
    return re.sub(r"^(\s*)(`+|\*{2,})(.*?)\2$", r"\1\3", line)


def _statements(lines: list[str]) -> Iterator[_Statement]:
    number, follows_gap = 0, True
    while number < len(lines):
        line = lines[number]
        is_quoted_by_traceback = number > 0 and _FRAME.match(lines[number - 1])
        found = None if is_quoted_by_traceback else _statement_at(lines, number)
        if found is None:
            follows_gap |= not line.lstrip().startswith("#")
            number += 1
            continue
        yield _Statement(number, len(line) - len(line.lstrip()), *found, follows_gap)
        number, follows_gap = number + len(found[0]), False


def _statement_at(lines: list[str], first: int) -> tuple[list[str], bool] | None:
    """Its lines, and whether it opens a block."""
    for last in range(first, min(first + _MAX_STATEMENT_LINES, len(lines))):
        own = [lines[first].lstrip(), *lines[first + 1 : last + 1]]
        text = "\n".join(own)
        clause = _CLAUSE.match(text)
        before = {None: "", "elif": "if _: pass\n", "else": "if _: pass\n", "try": ""}.get(
            clause and clause[1], "try: pass\n"
        )
        after = "\ndef _(): pass" if text.startswith("@") else "\nfinally: pass" * text.startswith("try")
        for opens_block in (False, True):
            if body := _parsed(before + text + "\n pass" * opens_block + after):
                return (own, opens_block) if _is_code(body[0]) else None
        if sum(map(text.count, "([{")) <= sum(map(text.count, ")]}")) and not text.endswith("\\"):
            break
    return None


def _parsed(code: str) -> list[ast.stmt]:
    try:
        return parse_quietly(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _is_code(statement: ast.stmt) -> bool:
    """Prose such as `Thanks` and `Note: it is fine` parses too."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, _MEANINGFUL)
    return not (isinstance(statement, ast.AnnAssign) and statement.value is None)


def _nested(statements: list[_Statement]) -> Iterator[tuple[_Statement, int]]:
    """Each with its depth. A body that lost its indentation runs on to the next gap or definition."""
    blocks: list[_Block] = []
    for statement, following in zip(statements, [*statements[1:], None], strict=False):
        closed = None
        while blocks and _ends(blocks[-1], statement):
            closed = blocks.pop()
        if blocks and blocks[-1].body_indent is None:
            blocks[-1].body_indent = statement.indent
        statement.lines[0] = _standing_alone(statement.lines[0], closed)
        if statement.lines[0].startswith("@") and not (
            following and following.lines[0].startswith(("@", "def ", "class "))
        ):
            continue
        if statement.opens_block and following is None:
            statement.lines[-1] = re.sub(r":\s*(#.*)?$", ": pass", statement.lines[-1])
        yield statement, len(blocks)
        if statement.opens_block:
            blocks.append(_Block(statement))


def _ends(block: _Block, statement: _Statement) -> bool:
    if block.body_indent is None:
        return False
    if block.body_indent > block.head.indent:
        return statement.indent < block.body_indent
    line = statement.lines[0]
    if block.head.lines[0].startswith("class "):
        return line.startswith("class ") or (statement.follows_gap and not line.startswith(("def ", "@")))
    is_clause = (
        _CLAUSE.match(line) and not line.startswith("try") and not block.head.lines[0].startswith("def ")
    )
    return statement.follows_gap or line.startswith(("def ", "class ", "@")) or bool(is_clause)


def _standing_alone(line: str, closed: _Block | None) -> str:
    """Posts leave parts out, so a clause may lack its opening, and a `try` its handler."""
    clause = _CLAUSE.match(line)
    if clause is None or (
        clause[1] in ("elif", "else") and closed and re.match(r"(el)?if\b", closed.head.lines[0])
    ):
        return line
    return line[2:] if clause[1] == "elif" else "if True:" + line.partition(":")[2]
