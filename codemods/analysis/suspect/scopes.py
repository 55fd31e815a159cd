"""What a top-level name stands for, and which methods a class has, by the index."""

from __future__ import annotations

import ast
import builtins
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.imports import package_folder
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, FunctionNode, Module
from autograd_fix.analysis.suspect.values import Role, Thing, Value

_WITHOUT_IMPORT = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional"}


class Class(NamedTuple):
    module: Module
    node: ast.ClassDef


class Function(NamedTuple):
    module: Module
    node: FunctionNode
    owner: Class | None = None
    receiver: Value | None = None
    closure: object = None


class Scopes:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._found: dict[tuple[Module, str], Thing | None] = {}
        self._lineages: dict[Class, tuple[list[Class], list[str]]] = {}

    def definition(self, module: Module, name: str) -> Thing | None:
        """The function, class or import of that name. None for a variable."""
        if (module, name) not in self._found:
            self._found[module, name] = None  # what a cycle of imports comes back to
            self._found[module, name] = self._definition(module, name)
        return self._found[module, name]

    def _definition(self, module: Module, name: str) -> Thing | None:
        for statement in module.bindings.get(name, ()):
            if isinstance(statement, ast.ClassDef):
                return Thing(Role.CLASS, Class(module, statement))
            if isinstance(statement, Definition):
                return Thing(Role.FUNCTION, Function(module, statement))
            if isinstance(statement, (ast.Import, ast.ImportFrom)):
                return self.bound_by(module, statement, name)
        if name in module.bindings:
            return None
        if hasattr(builtins, name):
            return Thing(Role.EXTERNAL, name)
        for statement in module.star_imports:
            source = self._module(module, statement.level, statement.module or "")
            other = self._program.context(source.meaning) if isinstance(source.meaning, Path) else None
            if other is not None and (found := self.definition(other, name)):
                return found
        return Thing(Role.EXTERNAL, _WITHOUT_IMPORT[name]) if name in _WITHOUT_IMPORT else None

    def _module(self, importer: Module, level: int, name: str) -> Thing:
        path = self._program.imports.locate(importer.path, level, name)
        return Thing(Role.EXTERNAL, name) if path is None else Thing(Role.NAMESPACE, path)

    def bound_by(self, module: Module, statement: ast.Import | ast.ImportFrom, name: str) -> Thing | None:
        alias = next(each for each in statement.names if name in (each.asname, each.name.partition(".")[0]))
        if isinstance(statement, ast.Import):
            return self._module(module, 0, alias.name if alias.asname else name)
        return self.member(self._module(module, statement.level, statement.module or ""), alias.name)

    def member(self, source: Thing, name: str) -> Thing | None:
        if not isinstance(source.meaning, Path):
            return Thing(Role.EXTERNAL, f"{source.meaning}.{name}")
        module = self._program.context(source.meaning)
        child = self._program.imports.child(package_folder(source.meaning), name)
        found = module and self.definition(module, name)
        if found and (found.role is not Role.EXTERNAL or not child):
            return found
        return Thing(Role.NAMESPACE, child) if child else None

    def static(self, module: Module, node: ast.expr) -> Thing | None:
        """What a dotted name stands for."""
        if isinstance(node, ast.Attribute):
            source = self.static(module, node.value)
            is_module = source is not None and source.role in (Role.EXTERNAL, Role.NAMESPACE)
            return self.member(source, node.attr) if source and is_module else None
        return self.definition(module, node.id) if isinstance(node, ast.Name) else None

    def lineage(self, cls: Class) -> tuple[list[Class], list[str]]:
        """The class with its bases in the project, and the names of its other bases."""
        if cls not in self._lineages:
            classes, others = self._lineages[cls] = [cls], list[str]()
            for base in cls.node.bases:
                found = self.static(cls.module, base)
                if found and isinstance(found.meaning, Class) and found.meaning != cls:
                    inherited = self.lineage(found.meaning)
                    classes += [each for each in inherited[0] if each not in classes]
                    others += inherited[1]
                else:
                    others.append(syntax.last_name(base))
        return self._lineages[cls]

    def only_class_with(self, user: Module, method: str) -> Class | None:
        """The one class that defines it, of all that a program can hold together with that file."""
        program = self._program
        paths = islice(program.reach.alongside(user.path, program.files_with_method(method)), 2)
        units = [unit for each in map(program.context, paths) if each for unit in each.methods_named(method)]
        return Class(units[0].module, units[0].classes[-1]) if len(units) == 1 else None

    def method(self, cls: Class, name: str, after: Class | None = None) -> Function | None:
        classes = self.lineage(cls)[0]
        for each in classes[classes.index(after) + 1 :] if after in classes else classes:
            if isinstance(found := each.module.members(each.node).definitions.get(name), Definition):
                return Function(each.module, found, each)
        return None
