"""Which functions lead to a backward pass, or to a hook: by their own code, or through what they call by
name."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import search, syntax
from autograd_fix.analysis.index.outline import CALLS, Mark
from autograd_fix.analysis.index.source_files import Module, Unit, Use
from autograd_fix.analysis.index.syntax import Located

if TYPE_CHECKING:
    from autograd_fix.analysis.index.program import Program

_CALLED_ON_THE_OBJECT = (*syntax.CALLED_ON_THE_OBJECT, "__enter__")


class Leads:
    """The first mark is looked for in the whole project, and the others only in a file that is asked
    about."""

    def __init__(self, program: Program, *marks: Mark) -> None:
        self._program, self._marks = program, marks
        self._has_token: dict[Path, bool] = {}
        self._names: dict[Path, dict[frozenset[str], list[tuple[str, str]]]] = {}
        self._imported_names: dict[Path, set[str]] | None = None
        self._units: WeakKeyDictionary[Module, tuple[list[int], list[int]]] = WeakKeyDictionary()

    def units(self, module: Module) -> list[Unit]:
        return [module.unit_at(line) for line in self._lines(module)]

    def importing_units(self, module: Module) -> list[Unit]:
        """Those that lead there by a call into another file."""
        calls = self._calls(module, self._names_by_importer().get(module.path, set()))
        return _units_at(module, [each.lineno for each in calls])

    def includes(self, module: Module, node: Located) -> bool:
        """Whether the function around this node leads there."""
        unit = module.unit_at(node.lineno)
        return (unit.line if unit.function else 0) in self._lines(module)

    def may_follow(self, module: Module, statement: ast.stmt) -> bool:
        """Whether something that leads there may run in or after this statement, before its function
        returns."""
        lines = self._leading_lines(module)
        if not lines:
            return False
        unit = module.unit_at(statement.lineno)
        around = (each.statement for each in module.around(statement))
        first = next((each for each in around if isinstance(each, syntax.LOOPS)), statement).lineno
        return any(line >= first and module.unit_at(line) == unit for line in lines)

    def is_inside(self, module: Module, statement: ast.stmt) -> bool:
        """Whether something that leads there stands in this statement."""
        return any(
            statement.lineno <= line <= syntax.end(statement)[0] for line in self._leading_lines(module)
        )

    def may_be_in(self, path: Path) -> bool:
        return self._has_own(path) or path in self._names_by_importer()

    @property
    def exist(self) -> bool:
        self._names_by_importer()
        return any(self._has_token.values())

    def forget(self, path: Path) -> None:
        self._has_token.pop(path, None)
        self._names.pop(path, None)
        self._imported_names = None
        self._units.clear()

    def _lines(self, module: Module) -> list[int]:
        """Where the functions that lead there begin. 0 is the top level."""
        return self._found(module)[0]

    def _leading_lines(self, module: Module) -> list[int]:
        return self._found(module)[1]

    def _found(self, module: Module) -> tuple[list[int], list[int]]:
        if module not in self._units:
            imported = self._names_by_importer().get(module.path, set())
            lines = self._with_their_callers(module, self._marks, imported)
            self._units[module] = (
                [unit.line if unit.function else 0 for unit in _units_at(module, lines)],
                lines,
            )
        return self._units[module]

    def _has_own(self, path: Path) -> bool:
        if path not in self._has_token:
            text, mark = self._program.text(path), self._marks[0]
            may_have = any(search.may_call(text, name) for name in CALLS[mark])
            self._has_token[path] = may_have and bool(self._program.fact(path, _has_mark, mark))
        return self._has_token[path]

    def _names_by_importer(self) -> dict[Path, set[str]]:
        if self._imported_names is None:
            project = self._program.project
            found: dict[Path, set[str]] = {}
            newest = [path for path in project.sources() if self._has_own(path)]
            for _ in range(limits.LEAD_LEVELS):
                taken = [pair for path in newest for pair in self._taken_from(path, found.get(path, set()))]
                users = Counter(name for _, name in taken)
                # What the whole project calls leads everywhere, and so shows nothing.
                taken = [(path, name) for path, name in taken if users[name] <= limits.CALLERS]
                newest = list(dict.fromkeys(path for path, name in taken if name not in found.get(path, ())))
                for path, name in taken:
                    found.setdefault(path, set()).add(name)
            self._imported_names = found
        return self._imported_names

    def _taken_from(self, path: Path, names: set[str]) -> Iterator[tuple[Path, str]]:
        """Each file that may call a function of this one that leads there, with the name that it uses."""
        program = self._program
        for top, called in (
            self._leading_names(path, frozenset(names)) if program.imports.importers(path) else ()
        ):
            users = program.users(path, top, top)
            callers = (each for each in users if search.may_call(program.text(each), called.lstrip(".")))
            yield from ((each, called) for each in callers if program.fact(each, _calls_by_name, called))

    def _leading_names(self, path: Path, names: frozenset[str]) -> list[tuple[str, str]]:
        """How each such function is imported and called. It is kept, so an edit elsewhere costs no parse."""
        known = self._names.setdefault(path, {})
        if names not in known:
            module = self._program.context(path)
            lines = self._with_their_callers(module, self._marks[:1], set(names)) if module else []
            units = _units_at(module, lines) if module else []
            known[names] = [
                ((unit.classes[0] if unit.classes else unit.function).name, _called_as(unit))
                for unit in units
                if unit.function
            ]
        return known[names]

    def _with_their_callers(self, module: Module, marks: tuple[Mark, ...], imported: set[str]) -> list[int]:
        """The lines with such a mark, and those that call a function with one, directly or not."""
        found = module.outline.lines(*marks)
        searched: set[str] = set()
        while (
            names := (imported | {_called_as(unit) for unit in _units_at(module, found) if unit.function})
            - searched
        ):
            searched |= names
            calls = self._calls(module, names)
            found += (each.lineno for each in calls if self._leads_on(module.unit_at(each.lineno), each))
        return found

    def _leads_on(self, unit: Unit, call: ast.stmt) -> bool:
        """A function that makes the loss which it hands on is not given one itself."""
        if self._marks[0] is not Mark.GIVEN_LOSS or unit.function is None:
            return True
        given = {parameter.arg for parameter, _ in syntax.parameters(unit.function.args)}
        calls = syntax.calls_in(call)
        arguments = (argument for node in calls for argument in (*node.args, *node.keywords))
        passed = {name for argument in arguments for name in syntax.loaded_names(argument)}
        return (passed - given).isdisjoint(syntax.stored_names(unit.function))

    def _calls(self, module: Module, names: set[str]) -> list[ast.stmt]:
        uses = (use for name in sorted(names) for use in _uses_as_callee(module, name))
        return [use.statement for use in uses if self._may_be_of_the_project(module, use)]

    def _may_be_of_the_project(self, module: Module, use: Use) -> bool:
        root = (syntax.dotted(use.node) or "").partition(".")[0]
        sources = module.sources_of(root, module.unit_at(use.statement.lineno))
        return not sources or any(self._program.imports.locate(module.path, *source) for source in sources)


def _uses_as_callee(module: Module, name: str) -> list[Use]:
    """A leading dot asks for a method. `model.apply(name)` calls it for each layer."""
    uses = (use for use in module.uses(name.lstrip(".")) if name[0] != "." or use.receiver)
    return [use for use in uses if use.call or syntax.last_name(use.parent) == "apply"]


def _calls_by_name(module: Module, name: str) -> bool:
    return bool(_uses_as_callee(module, name))


def _has_mark(module: Module, mark: Mark) -> bool:
    return bool(module.outline.lines(mark))


def _called_as(unit: Unit) -> str:
    assert unit.function is not None
    if not unit.classes:
        return unit.function.name
    return unit.classes[-1].name if unit.function.name in _CALLED_ON_THE_OBJECT else f".{unit.function.name}"


def _units_at(module: Module, lines: list[int]) -> list[Unit]:
    return list(dict.fromkeys(map(module.unit_at, lines)))
