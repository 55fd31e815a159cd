"""Which files can be part of one running program, and which belong to a library that others install."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.imports import package_folder
from autograd_fix.source.project import is_packaged

if TYPE_CHECKING:
    from autograd_fix.analysis.index.program import Program
    from autograd_fix.analysis.index.source_files import Module

_IMPORT_BY_NAME = ("import_module", "__import__", "spec_from_file_location", "instantiate")


class Reach:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._importers: dict[Path, list[Path]] | None = None
        self._users: dict[Path, frozenset[Path]] = {}
        self._loaders: dict[Path, frozenset[Path]] = {}
        self._libraries: dict[Path, bool] = {}

    def forget(self, path: Path) -> None:
        self._importers = None
        for known in (self._users, self._loaders, self._libraries):
            known.clear()

    def users(self, path: Path) -> frozenset[Path]:
        """The file itself, and all that import it, directly or not."""
        if path not in self._users:
            found, pending = {path}, [path]
            while pending:
                new = set(self._direct_users().get(pending.pop(), ())) - found
                found |= new
                pending += new
            self._users[path] = frozenset(found)
        return self._users[path]

    def _with_loaders(self, path: Path) -> frozenset[Path]:
        """Its users, and those of each file that may import one of them by a computed name."""
        if path not in self._loaders:
            program, users = self._program, self.users(path)
            loading = dict.fromkeys(
                each for word in _IMPORT_BY_NAME for each in program.files_that_may_call(word)
            )
            self._loaders[path] = users.union(
                *(self.users(each) for each in loading if self._may_load(each, users))
            )
        return self._loaders[path]

    def _may_load(self, loader: Path, files: Iterable[Path]) -> bool:
        program = self._program
        for prefix in program.fact(loader, _computed_imports) or ():
            found = program.imports.locate(loader, 0, prefix) if prefix else program.project.root
            if found and any(each == found or each.is_relative_to(package_folder(found)) for each in files):
                return True
        return False

    def alongside(self, path: Path, others: Iterable[Path]) -> Iterator[Path]:
        """Those of the others that one program can hold together with this file."""
        return (other for other in others if self.may_run(other, path) or self.may_run(path, other))

    def may_run(self, path: Path, other: Path) -> bool:
        """Whether a program that imports the first file may also import the other, or load it by name."""
        return not self._with_loaders(other).isdisjoint(self.users(path))

    def is_installable(self, path: Path) -> bool:
        package = self._program.imports.package_of(path)
        return package is not None and is_packaged(package.parent)

    def is_in_library(self, path: Path) -> bool:
        """Whether it is in a package that is built for installing, or that nothing beside it uses."""
        package = self._program.imports.package_of(path)
        if package is None:
            return False
        if package not in self._libraries:
            users = (files for each, files in self._direct_users().items() if each.is_relative_to(package))
            is_used = any(not user.is_relative_to(package) for files in users for user in files)
            is_whole = package == self._program.project.root and not is_packaged(package)
            self._libraries[package] = is_packaged(package.parent) or not (is_used or is_whole)
        return self._libraries[package]

    def _direct_users(self) -> dict[Path, list[Path]]:
        if self._importers is None:
            program, self._importers = self._program, {}
            for path in program.project.sources():
                for each in program.imports.imported(path):
                    self._importers.setdefault(each, []).append(path)
        return self._importers


def _computed_imports(module: Module) -> set[str]:
    """The package that each import by a string starts with, or "" where that is unknown."""
    calls = [use.call for word in _IMPORT_BY_NAME for use in module.calls(word) if use.call and use.call.args]
    calls = [each for each in calls if syntax.last_name(each) != "instantiate" or "hydra" in module.libraries]
    found = set()
    for name in (call.args[0] for call in calls):
        is_whole = isinstance(name, ast.Constant)
        while isinstance(name, (ast.JoinedStr, ast.BinOp)):
            name = name.left if isinstance(name, ast.BinOp) else (*name.values, ast.Constant(""))[0]
        text = name.value if isinstance(name, ast.Constant) and isinstance(name.value, str) else ""
        found.add("" if text.startswith(".") else text if is_whole else text.rpartition(".")[0])
    return found
