"""Edits that turn an out-of-place statement or flag into its in-place form. Lines keep their numbers."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_LAYER = re.compile(
    r"(torch\.)?nn\.(ReLU6?|LeakyReLU|[CS]?ELU|SiLU|Mish|Hard(swish|sigmoid)|Dropout([123]d)?)"
)
_FUNCTION = re.compile(
    r"(F|(torch\.)?nn\.functional)\.(relu6?|leaky_relu|[cs]?elu|silu|mish|hard(swish|sigmoid)|dropout([123]d)?)"
)


class Plant(NamedTuple):
    kind: str
    line: int
    end_line: int
    start: int
    end: int
    """The replaced bytes of the file."""
    text: str
    target: str = ""
    """The local name that is written, unless the edit is to a flag."""
    writes: tuple[int, ...] = ()
    """For a dropped clone, the lines that write to it."""

    def applied(self, source: bytes) -> bytes:
        return source[: self.start] + self.text.encode() + source[self.end :]


def plants(source: bytes, is_method: Callable[[str], bool]) -> list[Plant]:
    """`is_method` says whether tensors have a method of that name."""
    starts = [0, 0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))

    def replacing(node: ast.stmt | ast.expr, kind: str, text: str, target: str = "") -> Plant:
        first, last = node.lineno, node.end_lineno or node.lineno
        padding = "\n" * (last - first)
        text = text + padding if isinstance(node, ast.stmt) else text[:-1] + padding + ")"
        start, end = starts[first] + node.col_offset, starts[last] + (node.end_col_offset or 0)
        return Plant(kind, first, last, start, end, text, target)

    found = set()
    for function in (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.FunctionDef)):
        for node in (each for statement in function.body for each in ast.walk(statement)):
            match node:
                case ast.Call() if flagged := _with_flag(node):
                    found.add(replacing(node, *flagged))
                case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(cloned, "clone"), [], [])):
                    if writes := tuple(line for line in _writes(function, name) if line > node.lineno):
                        plant = replacing(node, "clone", f"{name} = {ast.unparse(cloned)}")
                        found.add(plant._replace(writes=writes))
                case ast.Assign([ast.Name(name)], value) if written := _in_place(name, value, is_method):
                    found.add(replacing(node, *written, name))
    return sorted(found, key=lambda plant: (plant.start, plant.end))


def _in_place(name: str, value: ast.expr, is_method: Callable[[str], bool]) -> tuple[str, str] | None:
    match value:
        case ast.BinOp(ast.Name(left), op, other) if left == name and type(op) in _OPERATORS:
            return "operator", f"{name} {_OPERATORS[type(op)]}= {ast.unparse(other)}"
        case ast.BinOp(other, ast.Add() | ast.Mult() as op, ast.Name(right)) if right == name:
            return "operator", f"{name} {_OPERATORS[type(op)]}= {ast.unparse(other)}"
        case ast.Call(ast.Attribute(ast.Name(owner), op), arguments, keywords) if is_method(f"{op}_"):
            operands = [ast.unparse(each) for each in (*arguments, *keywords)]
            if owner == name:
                return "method", f"{name}.{op}_({', '.join(operands)})"
            if owner == "torch" and operands[:1] == [name]:
                return "method", f"{name}.{op}_({', '.join(operands[1:])})"
    return None


def _with_flag(call: ast.Call) -> tuple[str, str] | None:
    callee = ast.unparse(call.func)
    flag = next((ast.unparse(each.value) for each in call.keywords if each.arg == "inplace"), None)
    is_function = bool(_FUNCTION.fullmatch(callee))
    if flag != "False" and (flag is not None or not (is_function or _LAYER.fullmatch(callee))):
        return None
    operands = [*call.args, *(each for each in call.keywords if each.arg != "inplace")]
    text = f"{callee}({', '.join([*map(ast.unparse, operands), 'inplace=True'])})"
    return "function flag" if is_function else "layer flag", text


def _writes(function: ast.FunctionDef, name: str) -> Iterator[int]:
    for node in ast.walk(function):
        match node:
            case ast.AugAssign(ast.Name(target)) | ast.Subscript(ast.Name(target), _, ast.Store()):
                if target == name:
                    yield node.lineno
            case ast.Call(ast.Attribute(ast.Name(target), method)) if target == name and method.endswith("_"):
                yield node.lineno
