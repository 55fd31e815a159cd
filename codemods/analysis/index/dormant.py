"""The compact form of a file that is kept for context: its functions without their bodies.

A body is parsed again when it is asked for. Most never are.
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from autograd_fix.source.masking import parse_quietly


class FunctionDef(ast.FunctionDef):
    """It becomes a plain `ast.FunctionDef` again once its body is read."""

    wake: Callable[[ast.FunctionDef], list[ast.stmt]]

    def __getattr__(self, name: str) -> list[ast.stmt]:
        if name != "body":
            raise AttributeError(name)
        self.body = self.wake(self)
        del self.wake
        _set_class(self, ast.FunctionDef)
        return self.body


def put_to_sleep(function: ast.AST, wake: Callable[[ast.FunctionDef], list[ast.stmt]]) -> None:
    if type(function) is ast.FunctionDef:
        del function.body
        vars(function)["wake"] = wake
        _set_class(function, FunctionDef)


def parse_body(function: ast.FunctionDef, lines: list[str]) -> list[ast.stmt]:
    """Its statements, with the positions that they have in the file."""
    text = "\n".join(lines[function.lineno - 1 : function.end_lineno])
    is_indented = text[: function.col_offset].rpartition("\f")[2] != ""
    header = "if True:" if is_indented else ""
    (found,) = parse_quietly(header + "\n" * (function.lineno - 1) + text + "\n\n").body
    found = found.body[0] if isinstance(found, ast.If) else found
    assert isinstance(found, ast.FunctionDef)
    return found.body


def _set_class(node: ast.AST, kind: type[ast.AST]) -> None:
    node.__class__ = kind
