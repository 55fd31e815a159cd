"""From a live function to its syntax tree, and from an edited file to the function's new code."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType

from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import FunctionNode, Module
from autograd_fix.source.document import Contents
from autograd_fix.source.project import Project, Scope


def text_of(function: FunctionType) -> str:
    """Of its file, or of its notebook cell. Empty if Python has none."""
    return "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))


def belongs_to_the_runtime(function: FunctionType) -> bool:
    """Torch's functions are known by their facts, and Python's by their names."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    in_stdlib = function.__code__.co_filename.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    return package in ("torch", "numpy", "einops") or (package in sys.stdlib_module_names and in_stdlib)


@functools.lru_cache(maxsize=64)
def code_objects(text: str, filename: str) -> list[CodeType]:
    """All of a file's, in an order that no rewrite changes."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(nested(compile(text, filename, "exec", dont_inherit=True)))
    except SyntaxError:
        return []


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def position_in_file(function: FunctionType) -> int | None:
    """Among its file's code objects. None if the file has changed since it was imported."""
    own = function.__code__
    for index, code in enumerate(code_objects(text_of(function), own.co_filename)):
        is_alike = (code.co_names, code.co_varnames) == (own.co_names, own.co_varnames)
        if (code.co_name, code.co_firstlineno) == (own.co_name, own.co_firstlineno) and is_alike:
            return index
    return None


class Sources:
    def __init__(self) -> None:
        # Every name is looked up in the running program, so no other file is needed.
        self.program = Program(Project(*Scope.alone(Path("/<live model>"))))
        self._definitions: dict[Path, dict[tuple[int, str], FunctionNode]] = {}

    def find(self, function: FunctionType) -> tuple[Module, FunctionNode] | None:
        code = function.__code__
        path = Path(code.co_filename)
        if position_in_file(function) is None:
            return None
        if path not in self._definitions:
            self.program.project.replace(path, Contents(text_of(function).encode(), "utf-8"))
            nodes = ast.walk(self.program.module(path).tree)
            functions = [each for each in nodes if isinstance(each, (ast.FunctionDef, ast.Lambda))]
            keys = [_key(each) for each in functions]
            pairs = zip(keys, functions, strict=True)
            self._definitions[path] = {
                key: node for key, node in pairs if key[1] != "<lambda>" or keys.count(key) == 1
            }
        node = self._definitions[path].get((code.co_firstlineno, code.co_name))
        return None if node is None else (self.program.module(path), node)


def _key(node: ast.FunctionDef | ast.Lambda) -> tuple[int, str]:
    if isinstance(node, ast.Lambda):
        return node.lineno, "<lambda>"
    return min([node.lineno, *(each.lineno for each in node.decorator_list)]), node.name
