"""Recover a program from a forum post: prose, blocks of code at any indentation, and tracebacks."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from autograd_fix.explain.message import FRAME, is_library, plain_text
from autograd_fix.source.masking import parse_quietly

MAX_LINES = 5_000
"""Of a longer text, which is a log, only the end is searched for code."""
_MAX_STATEMENT_LINES = 60
_MAX_LINE_LENGTH = 2_000
_PREFIX = re.compile(r"^(?:> ?)+(?!>)|^\s*(?:>>>|\.\.\.(?![.,)])|In \[\d+\]:) ?")
_NUMBERED = re.compile(r"(?:-*>|\u2502 \u2771|\u2502)? *[0-9]{1,6}(?: |$)")
_LINE_NUMBER = re.compile(r" *([0-9]{1,6})[:|.]?(?: |$)")
_IN_BACKTICKS = re.compile(r"`+([^`]+)`+")
_DOTS = re.compile(r"\.{4,}|(?<![\w.])\.\.(?![\w./])|\u2026+\.*")
_DOTS_FOR_ARGUMENTS = re.compile(r"(?:,\s*|(?<=[\w'\"])\s*)\.\.\.(?=\s*\))")
MORE_ARGUMENTS = "**___"
"""Stands in the program for a `...` that Python does not accept, as in `f(a=1, ...)`."""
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
    cleaned = list(_without_tracebacks(_without_numbers([_without_markup(e) for e in lines[start:]])))
    statements = list(_statements(cleaned))
    statements = sorted([*statements, *_in_sentences(cleaned, statements)], key=lambda each: each.first)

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


def as_posted(code: str) -> str:
    return code.replace(MORE_ARGUMENTS, "...")


def _without_markup(line: str) -> str:
    if len(line) > _MAX_LINE_LENGTH or not line.strip(" .\u2026"):
        return ""
    line = _PREFIX.sub("", line.rstrip(), count=1) if not line.startswith(">>>") else line[4:].rstrip()
    line = re.sub(r"^(\s*)(`+|\*{2,})([^`]*?)\2$", r"\1\3", line)
    if len(re.findall("`+", line)) == 1:  # a block that opens or closes on a line of its code
        line = re.sub(r"^(\s*)`+|`+$", r"\1", line)
    return _DOTS.sub("...", line)


def _without_numbers(lines: list[str]) -> Iterator[str]:
    """Code that was copied from an editor with its line numbers. A notebook's traceback has an arrow too."""
    found = [_LINE_NUMBER.match(line) for line in lines]
    numbers = [None, *(int(each[1]) if each else None for each in found), None]
    is_traceback = False
    for index, (line, match) in enumerate(zip(lines, found, strict=True)):
        is_traceback = bool(FRAME.search(line)) or (
            is_traceback and (not line or bool(_NUMBERED.match(line)))
        )
        is_in_a_run = match and (
            numbers[index] == int(match[1]) - 1 or numbers[index + 2] == int(match[1]) + 1
        )
        yield line[match.end() :] if match and is_in_a_run and not is_traceback else line


def _without_tracebacks(lines: Iterable[str]) -> Iterator[str]:
    """Blank lines for tracebacks, but for the runs of the user's own code that notebooks quote."""
    frame, is_next = None, False
    for line in lines:
        if found := FRAME.search(line):
            frame, is_next = found, bool(found["quoted"])
            yield ""
        elif is_next and line.strip():
            is_next = False
            yield ""
        elif frame and (number := _NUMBERED.match(line)):
            yield "" if is_library(frame[0]) else line[number.end() :].replace("\u2502", " ").rstrip()
        else:
            yield line


def _statements(lines: list[str]) -> Iterator[_Statement]:
    number, follows_gap = 0, True
    while number < len(lines):
        line, found = lines[number], _statement_at(lines, number)
        if found is None:
            follows_gap |= not line.lstrip().startswith("#")
            number += 1
            continue
        yield _Statement(number, len(line) - len(line.lstrip()), *found, follows_gap)
        number, follows_gap = number + len(found[0]), False


def _in_sentences(lines: list[str], blocks: list[_Statement]) -> Iterator[_Statement]:
    """The code in backticks within prose, unless it only points at a line of a block."""
    taken = {each.first + offset for each in blocks for offset in range(len(each.lines))}
    known = "".join("".join(line for each in blocks for line in each.lines).split())
    for number, line in enumerate(lines):
        pieces = []
        for span in _IN_BACKTICKS.findall(line) if number not in taken else ():
            found, squeezed = _statement_at([span], 0), "".join(span.split())
            # Beside a block, a mere `loss.backward()` names a call; it is not a second one.
            is_news = squeezed not in known and not (blocks and re.search(r"backward\(|step\(", span))
            if found and not found[1] and is_news and _parsed(f"_; {found[0][0]}"):
                pieces.append(found[0][0].partition("#")[0].rstrip("; "))
                known += squeezed
        if pieces and _parsed("; ".join(pieces)):
            yield _Statement(number, 0, ["; ".join(pieces)], False, True)


def _statement_at(lines: list[str], first: int) -> tuple[list[str], bool] | None:
    """Its lines, and whether it opens a block."""
    for last in range(first, min(first + _MAX_STATEMENT_LINES, len(lines))):
        own = [lines[first].lstrip(), *lines[first + 1 : last + 1]]
        if last > first and _is_open("\n".join(own)):
            continue
        if any("..." in line for line in own) and not _parsed("\n".join(own)):
            own = [_DOTS_FOR_ARGUMENTS.sub(f", {MORE_ARGUMENTS}", line) for line in own]
        text = "\n".join(own)
        clause = _CLAUSE.match(text)
        before = {None: "", "elif": "if _: pass\n", "else": "if _: pass\n", "try": ""}.get(
            clause and clause[1], "try: pass\n"
        )
        after = "\ndef _(): pass" if text.startswith("@") else "\nfinally: pass" * text.startswith("try")
        for opens_block in (False, True):
            if body := _parsed(before + text + "\n pass" * opens_block + after):
                return (own, opens_block) if _is_code(body[0]) else None
        if not _is_open(text):
            break
    return None


def _is_open(code: str) -> bool:
    return sum(map(code.count, "([{")) > sum(map(code.count, ")]}")) or code.endswith("\\")


def _parsed(code: str) -> list[ast.stmt]:
    try:
        return parse_quietly(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _is_code(statement: ast.stmt) -> bool:
    """Prose such as `Thanks` and `Note: it is fine` parses too."""
    if isinstance(statement, ast.Expr):
        # A row of layers whose opening was cut off is a tuple.
        parts = statement.value.elts if isinstance(statement.value, ast.Tuple) else [statement.value]
        return bool(parts) and all(isinstance(each, _MEANINGFUL) for each in parts)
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
