"""Shrink a violating program by deleting lines, and tell alike ones apart."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from .oracle import judge
from .programs import Program
from .running import run

_CODES = re.compile(r"AGF\d+(\+AGF\d+)*")


def reduce(program: Program, name: str) -> tuple[Program, str]:
    """A smaller program that violates the property in the same way, and its reason."""
    verdict = judge(program)
    reason, lines = verdict.violations[name], program.source.splitlines()
    shrunk = True
    while shrunk:
        shrunk = False
        for index in reversed(range(len(lines))):
            for shorter in _without(lines, index):
                candidate = replace(program, source="\n".join(shorter) + "\n")
                if verdict.state != "invalid" and _is_invalid(candidate.source):
                    continue
                found = judge(candidate, write_twice=name in ("stable", "no-crash")).violations.get(name)
                if found and _CODES.sub("", found) == _CODES.sub("", reason):
                    program, reason, lines, shrunk = candidate, found, shorter, True
                    break
    return replace(program, source=re.sub(r"\n{4,}", "\n\n\n", program.source)), reason


def _is_invalid(source: str) -> bool:
    result = run(source)
    return result.error is not None and not result.has_autograd_fault


def _without(lines: list[str], index: int) -> Iterator[list[str]]:
    """Without a line and its suite, and then without the header alone."""
    if index >= len(lines) or not lines[index].strip() or lines[index].startswith(("import", "def main")):
        return
    end = index + 1
    while end < len(lines) and (not lines[end] or _indent(lines[end]) > _indent(lines[index])):
        end += 1
    while not lines[end - 1]:
        end -= 1
    options = [lines[:index] + lines[end:]]
    if lines[index].lstrip().startswith(("if ", "for ", "with ")):
        options.append(lines[:index] + [line[4:] for line in lines[index + 1 : end]] + lines[end:])
    for option in options:
        try:
            compile("\n".join(option), "<reduced>", "exec", ast.PyCF_ONLY_AST)
        except SyntaxError:
            continue
        yield option


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def fingerprint(source: str) -> str:
    """The same for programs that differ only in the numbers of their names."""
    numbers: dict[str, int] = {}
    names = r"\b(?:t|i|box|arg|layer|inner|helper|Net)\d+\b"
    return re.sub(names, lambda match: f"v{numbers.setdefault(match[0], len(numbers))}", source)
