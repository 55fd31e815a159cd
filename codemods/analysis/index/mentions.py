"""Where a name is used, in its own file and in those that can import it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit, Use


class Mention(NamedTuple):
    unit: Unit
    use: Use

    @property
    def statement(self) -> ast.stmt:
        return self.use.statement

    @property
    def is_out_of_reach(self) -> bool:
        """What is looked up by a string, or given another name in a class, may be called from anywhere."""
        return isinstance(self.use.node, ast.Constant) or (
            self.unit.function is None and _is_in_class(self.use)
        )

    @property
    def is_on_super(self) -> bool:
        return isinstance(receiver := self.use.receiver, ast.Call) and syntax.last_name(receiver) == "super"


class MentionIndex:
    """A name with a leading dot is an attribute's. A result of None means that not all uses can be told."""

    def __init__(self, program: Program, nearest_only: bool) -> None:
        self._program, self._nearest_only = program, nearest_only
        self._mentions: dict[tuple[Module, str, str, bool], list[Mention] | None] = {}

    def search(
        self, module: Module, imported_as: str, name: str, as_base: bool = False
    ) -> list[Mention] | None:
        """With `as_base`, only those other files are searched that subclass or rename it."""
        key = (module, imported_as, name, as_base)
        if key not in self._mentions:
            program, word = self._program, name.lstrip(".")
            paths: Iterable[Path] = program.users(module.path, imported_as, word)
            if as_base:
                paths = (path for path in paths if program.fact(path, _may_subclass, word) is not False)
            if self._nearest_only:
                others = self._parsed(islice(paths, limits.OPTIONAL_CALLERS))
            else:
                others = self._parsed(dict.fromkeys([*paths, *self._outside_the_imports(word)]))
            self._mentions[key] = None
            if others is not None:
                found = [
                    each
                    for other in dict.fromkeys([module, *others])
                    for each in _mentions(other, name, module)
                ]
                self._mentions[key] = found  # packages may rename it in a circle
                renamed = [
                    self.search(other, alias, alias)
                    for other in others
                    if other.path.name == "__init__.py"
                    for alias in other.aliases.get(name, ())
                    if alias != name
                ]
                found += [each for mentions in renamed for each in mentions or () if each not in found]
                if None in renamed or any(each.is_out_of_reach for each in found):
                    self._mentions[key] = None
        return self._mentions[key]

    def _outside_the_imports(self, word: str) -> Iterator[Path]:
        """The files that can get a name with no import of ours: by `%run` or `exec`, or unreadably."""
        for path in self._program.files_with(word):
            if self._program.fact(path, _may_get_unimported, word) is not False:
                yield path

    def _parsed(self, paths: Iterable[Path]) -> list[Module] | None:
        chosen = list(islice(paths, limits.CALLERS + 1))
        found = [] if len(chosen) > limits.CALLERS else list(filter(None, map(self._program.context, chosen)))
        return found if len(found) == len(chosen) or self._nearest_only else None

    def anywhere(self, module: Module, method: str) -> list[Mention] | None:
        """The calls of `.method` in any file, whatever it imports."""
        others = self._parsed(self._program.files_that_may_call(method.lstrip(".")))
        if others is None:
            return None
        found = (each for other in others for each in _mentions(other, method, module))
        return [each for each in found if each.use.call and not self._is_of_a_library(each)]

    def _is_of_a_library(self, mention: Mention) -> bool:
        """As `F.normalize(x)`, which is no object's `normalize`."""
        module, locate = mention.unit.module, self._program.imports.locate
        sources = module.sources_of((syntax.dotted(mention.use.node) or "").partition(".")[0], mention.unit)
        return bool(sources) and not any(locate(module.path, *source) for source in sources)


def _may_subclass(module: Module, name: str) -> bool:
    return name in module.aliases or any(isinstance(use.statement, ast.ClassDef) for use in module.uses(name))


def _may_get_unimported(module: Module, name: str) -> bool:
    is_free = name not in module.bindings and any(
        isinstance(use.node, ast.Name) for use in module.calls(name)
    )
    return is_free and (module.document.kind == "notebook" or bool(module.calls("exec")))


def _mentions(module: Module, name: str, source: Module) -> Iterator[Mention]:
    word = name.lstrip(".")
    is_shadowed = module is not source and any(
        isinstance(each, syntax.DEFINITIONS) for each in module.bindings.get(word, ())
    )
    for spelling in (word, *module.aliases.get(word, ())):
        for use in module.uses(spelling):
            unit = module.unit_at(use.statement.lineno)
            if isinstance(use.node, ast.Constant):
                is_meant = name[0] != "." and (_is_looked_up(use) or _looks_up_globals(module))
            elif isinstance(use.node, ast.Name):
                is_meant = name[0] != "." and not is_shadowed and not _is_a_parameter(unit, use)
            else:
                is_meant = True
            if is_meant and not _is_an_annotation(use) and (unit.function or _counts_in_a_class(use)):
                yield Mention(unit, use)


def _is_in_class(use: Use) -> bool:
    is_inside = len(use.around) > 1 and isinstance(use.around[-2].statement, ast.ClassDef)
    return is_inside and not isinstance(use.statement, syntax.DEFINITIONS)


def _counts_in_a_class(use: Use) -> bool:
    """In a class's body, only giving it another name does."""
    is_renamed = isinstance(use.parent, ast.Assign) or syntax.last_name(use.parent).endswith("method")
    return not _is_in_class(use) or (is_renamed and not use.call)


def _is_an_annotation(use: Use) -> bool:
    return use.node in (getattr(use.parent, "annotation", None), getattr(use.parent, "returns", None))


def _is_a_parameter(unit: Unit, use: Use) -> bool:
    """Then the name means what a caller passes, and that caller mentions the real thing."""
    given = {each.arg for each, _ in syntax.parameters(unit.function.args)} if unit.function else set()
    return syntax.spelling(use.node) in given and use.statement is not unit.function


def _is_looked_up(use: Use) -> bool:
    return isinstance(use.parent, ast.Call) and syntax.last_name(use.parent) == "getattr"


def _looks_up_globals(module: Module) -> bool:
    return bool(module.calls("globals"))
