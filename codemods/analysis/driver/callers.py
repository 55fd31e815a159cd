"""Finds the code that may call a function or use a class, by name."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Module, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import decorators

_CALLED_ON_THE_OBJECT = ("forward", "__call__", "__init__")
_LOOKS_INSIDE = r"(?:named_)?(?:children|modules)\(|register_forward_|get_submodule\(|_modules"


@dataclass
class Callers:
    roots: dict[Root, None] = field(default_factory=dict)
    focus: set[Unit] = field(default_factory=set)
    too_many: bool = False

    def __or__(self, other: Callers) -> Callers:
        return Callers(self.roots | other.roots, self.focus | other.focus, self.too_many or other.too_many)

    def nearest(self, count: int) -> Callers:
        return Callers(dict.fromkeys(islice(self.roots, count)), self.focus)

    def within(self, wanted: Callable[[Unit], bool]) -> Callers:
        return Callers({root: None for root in self.roots if wanted(root.subclass or root.unit)}, self.focus)


@dataclass(frozen=True)
class _Mention:
    unit: Unit
    statement: ast.stmt
    before: str
    """The text just before the name."""


class CallerIndex:
    def __init__(self, program: Program, nearest_only: bool = False) -> None:
        """With `nearest_only`, a name that is used in many files is looked for in a few."""
        self._program, self._nearest_only = program, nearest_only
        self._mentions: dict[tuple[Module, str, str], list[_Mention] | None] = {}

    def of_function(self, root: Root, is_about_object: bool) -> Callers:
        """`is_about_object`: how a method's object is built matters too, and not only who calls it."""
        unit, found = root.unit, Callers()
        if unit.function is None:
            return found
        name = unit.function.name
        found.focus.add(unit)
        if not unit.classes:
            self._add(found, self._search(unit.module, name, name), unit)
            # With no caller by name, a decorator has presumably put it in a table.
            found.too_many |= not found.roots and _is_registered(unit.function)
            return found
        cls = root.subclass or Unit(unit.module, None, unit.classes)
        calls = self._search(cls.module, cls.classes[-1].name, f".{name}") if name != "__init__" else []
        if calls is not None:
            calls = [call for call in calls if _may_be_method_of(call, cls, name)]
        self._add(found, calls, unit)
        is_internal = bool(calls) and all(call.before.endswith("self") for call in calls or ())
        if (
            name in _CALLED_ON_THE_OBJECT
            or (is_about_object and not is_internal)
            or (calls and not is_internal)
        ):
            self._add_users(found, root, cls)
        return found

    def overriding(self, root: Root, names: set[str]) -> Callers:
        """The subclasses, however far down, that define one of these methods."""
        found, pending = Callers(), [Unit(root.unit.module, None, root.unit.classes)]
        for cls in pending:
            name = cls.classes[-1].name
            mentions = self._search(cls.module, name, name, rf"class \w+\([^)]*\b{name}\b")
            found.too_many |= mentions is None or len(pending) > limits.CALLERS
            for mention in () if found.too_many else mentions or ():
                statement, module = mention.statement, mention.unit.module
                if isinstance(statement, ast.ClassDef) and name in map(syntax.last_name, statement.bases):
                    subclass = Unit(module, None, (statement,))
                    pending += [] if subclass in pending else [subclass]
                    if not names.isdisjoint(module.members(statement).definitions):
                        found.roots[Root(root.unit, subclass)] = None
        return found

    def of_attributes(self, root: Root, attributes: tuple[str, ...]) -> Callers:
        """Subclasses, and code that reaches into an object for these attributes."""
        unit, found = root.unit, Callers()
        if not unit.classes:
            for name in attributes:
                self._add(found, self._search(unit.module, name, name), unit)
            return found
        names = "|".join(filter(None, map(re.escape, attributes))) or "#"
        by_name = r"|setattr\(|attrgetter\(" + (r"|\]\(" if "" in attributes else "")
        reaches_in = re.compile(
            rf"\.(?<!self\.)(?:(?:{names})\b(?!\.(?!register_|forward|inplace))|{_LOOKS_INSIDE}){by_name}"
        )
        self._add_users(found, root, root.subclass or Unit(unit.module, None, unit.classes), reaches_in)
        return found

    def _add_users(self, found: Callers, root: Root, cls: Unit, needs: re.Pattern[str] | None = None) -> None:
        name = cls.classes[-1].name
        mentions = self._search(cls.module, name, name)
        found.too_many |= mentions is None
        found.focus.add(cls)
        reaching: dict[ast.AST | None, re.Match[str] | None] = {}
        for mention in mentions or ():
            statement, unit = mention.statement, mention.unit
            if isinstance(statement, ast.ClassDef):
                if name in map(syntax.last_name, statement.bases) and unit.function is None:
                    found.roots[Root(root.unit, Unit(unit.module, None, (statement,)))] = None
            elif (
                unit.classes != cls.classes
                and _is_use(unit.module, statement, name)
                and not mention.before.endswith(("super(", "isinstance("))
            ):
                scope = unit.classes[-1] if unit.classes else unit.function
                if needs is not None and scope not in reaching:
                    reaching[scope] = needs.search(_with_helpers(unit, scope))
                if needs is None or reaching[scope]:
                    found.roots[Root(unit)] = None

    def _add(self, found: Callers, mentions: list[_Mention] | None, callee: Unit) -> None:
        found.too_many |= mentions is None
        for mention in mentions or ():
            if mention.unit != callee and not isinstance(mention.statement, ast.ClassDef):
                found.roots[Root(mention.unit)] = None

    def _search(self, module: Module, imported_as: str, name: str, within: str = "") -> list[_Mention] | None:
        """Where the name is used, in its module and in those that can import it. None if in too many."""
        key = (module, imported_as, name + within)
        if key not in self._mentions:
            program = self._program
            most = limits.OPTIONAL_CALLERS if self._nearest_only else limits.CALLERS + 1
            paths = list(
                islice(
                    (
                        path
                        for path in program.users(module.path, imported_as, name)
                        if re.search(within, program.text(path))
                    ),
                    most,
                )
            )
            if len(paths) > limits.CALLERS:
                self._mentions[key] = None
            else:
                others = filter(None, map(program.context, paths))
                found = [each for other in (module, *others) for each in _mentions(other, name, module)]
                # What is looked up by a string may be called from anywhere.
                self._mentions[key] = (
                    None if any(each.before.endswith(('"', "'")) for each in found) else found
                )
        return self._mentions[key]


def _mentions(module: Module, name: str, source: Module) -> Iterator[_Mention]:
    is_shadowed = module is not source and any(
        isinstance(s, syntax.DEFINITIONS) for s in module.bindings.get(name, ())
    )
    is_looked_up = name[0] != "." and module.looks_up_globals
    aliases = module.aliases.get(name.lstrip("."), ())
    for offset, around in module.words_ending(name, *aliases):
        statement = around[-1].statement
        before = module.code[max(0, offset - 12) : offset]
        is_part_of_word = name[0] != "." and (
            before[-1:].isalnum()
            or before.endswith(("_", "`"))
            or (before.endswith(('"', "'")) and not is_looked_up)
        )
        if (
            is_part_of_word
            or (is_shadowed and not before.endswith("."))
            or before.endswith(("def ", "class ", "-> "))
        ):
            continue
        if not isinstance(statement, (ast.Import, ast.ImportFrom)):
            is_class_body = len(around) > 1 and isinstance(around[-2].statement, ast.ClassDef)
            unit = module.unit_at(statement.lineno)
            if unit.function is not None or not is_class_body:
                yield _Mention(unit, statement, before)


def _may_be_method_of(call: _Mention, cls: Unit, name: str) -> bool:
    """`self.name` in another class is that class's own method, if it has one."""
    if not call.before.endswith(("self", "super()")) or call.unit.classes == cls.classes:
        return True
    if not call.unit.classes:
        return False
    own = call.unit.classes[-1]
    if call.before.endswith("super()"):
        return cls.classes[-1].name in map(syntax.last_name, own.bases)
    return not isinstance(call.unit.module.members(own).definitions.get(name), Definition)


def _is_use(module: Module, statement: ast.stmt, name: str) -> bool:
    """Not a mere annotation in a signature."""
    return (
        not isinstance(statement, Definition)
        or re.search(rf"= ?{name}\b", module.text_of(statement)) is not None
    )


def _is_registered(function: Definition) -> bool:
    return not decorators.PLAIN.issuperset(syntax.decorators(function))


def _with_helpers(unit: Unit, scope: Located | None) -> str:
    """The text of a class or a unit, with that of the file's functions which it calls."""
    module = unit.module
    text = module.text_of(scope) if scope else unit.text
    helpers = (each for name, bound in module.bindings.items() if f"{name}(" in text for each in bound)
    return "\n".join([text, *(module.text_of(each) for each in helpers if isinstance(each, Definition))])
