"""Where a name is used, in its own file and in those that can import it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Module, Unit


@dataclass(frozen=True)
class Mention:
    unit: Unit
    statement: ast.stmt
    before: str
    """The text just before the name."""
    is_class_attribute: bool = False

    @property
    def is_out_of_reach(self) -> bool:
        """What is looked up by a string, or given another name in a class, may be called from anywhere."""
        return self.is_class_attribute or self.before.endswith(('"', "'"))


class MentionIndex:
    def __init__(self, program: Program, nearest_only: bool) -> None:
        self._program, self._nearest_only = program, nearest_only
        self._mentions: dict[tuple[Module, str, str], list[Mention] | None] = {}

    def search(
        self, module: Module, imported_as: str, name: str, within: tuple[str, ...] = ()
    ) -> list[Mention] | None:
        """None if the name is used in too many files, or in places that cannot be told.

        Of other files, only those are searched that match one of the patterns `within`, if there are any.
        """
        key = (module, imported_as, "".join((name, *within)))
        if key not in self._mentions:
            program = self._program
            most = limits.OPTIONAL_CALLERS if self._nearest_only else limits.CALLERS + 1
            paths = list(
                islice(
                    (
                        path
                        for path in program.users(module.path, imported_as, name)
                        if not within or any(re.search(each, program.text(path)) for each in within)
                    ),
                    most,
                )
            )
            if len(paths) > limits.CALLERS:
                self._mentions[key] = None
            else:
                others = list(filter(None, map(program.context, paths)))
                found = [each for other in (module, *others) for each in _mentions(other, name, module)]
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

    def anywhere(self, module: Module, method: str) -> list[Mention] | None:
        """The calls of `.method` in any file, whatever it imports. None if they are in too many."""
        paths = sorted(self._program.files_with(f"{method}("))
        if len(paths) > limits.CALLERS:
            return None
        others = filter(None, map(self._program.context, paths))
        found = (each for other in others for each in _mentions(other, method, module))
        return [each for each in found if not self._is_of_a_library(each, method.lstrip("."))]

    def _is_of_a_library(self, mention: Mention, method: str) -> bool:
        """As `F.normalize(x)`, which is no object's `normalize`."""
        module, locate = mention.unit.module, self._program.imports.locate
        calls = (each for each in syntax.calls_in(mention.statement) if syntax.last_name(each) == method)
        owners = [(syntax.dotted(each.func) or "").partition(".")[0] for each in calls]
        sources = [module.sources_of(owner, mention.unit) for owner in owners]
        return all(each and not any(locate(module.path, *source) for source in each) for each in sources)


def _mentions(module: Module, name: str, source: Module) -> Iterator[Mention]:
    is_shadowed = module is not source and any(
        isinstance(s, syntax.DEFINITIONS) for s in module.bindings.get(name, ())
    )
    is_looked_up = name[0] != "." and module.looks_up_globals
    aliases = module.aliases.get(name.lstrip("."), ())
    spellings = (name.lstrip("."), *aliases)
    for offset, around in module.words_ending(name, *aliases):
        statement = around[-1].statement
        before = module.code[max(0, offset - 12) : offset]
        is_part_of_word = name[0] != "." and (
            before[-1:].isalnum()
            or before.endswith(("_", "`"))
            or (
                before.endswith(('"', "'")) and not (is_looked_up or _gets_attribute(module, statement, name))
            )
        )
        if (
            is_part_of_word
            or (is_shadowed and not before.endswith("."))
            or before.endswith(("def ", "class ", "-> "))
        ):
            continue
        if before.endswith(('"', "'")) or not module.identifiers(statement).isdisjoint(spellings):
            is_class_body = len(around) > 1 and isinstance(around[-2].statement, ast.ClassDef)
            unit = module.unit_at(statement.lineno)
            is_bare = not before.endswith((".", '"', "'")) and not isinstance(statement, syntax.DEFINITIONS)
            if is_bare and _is_a_parameter(unit, spellings):
                continue
            if unit.function is not None or not is_class_body:
                yield Mention(unit, statement, before)
            elif isinstance(statement, ast.Assign) and before.endswith(("= ", "=", "ticmethod(")):
                yield Mention(unit, statement, before, is_class_attribute=True)


def _is_a_parameter(unit: Unit, spellings: tuple[str, ...]) -> bool:
    """Then the name means what a caller passes, and that caller mentions the real thing."""
    given = {each.arg for each, _ in syntax.parameters(unit.function.args)} if unit.function else set()
    return given.issuperset(spellings)


def _gets_attribute(module: Module, statement: ast.stmt, name: str) -> bool:
    if "getattr(" not in module.text_of(statement):
        return False  # a table of names can be long to walk
    calls = syntax.calls_in(statement)
    given = (each for call in calls if syntax.last_name(call) == "getattr" for each in call.args[1:2])
    return any(isinstance(each, ast.Constant) and each.value == name for each in given)
