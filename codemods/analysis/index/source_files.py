"""One parsed file: its top-level names, and the units of code that can be run on their own."""

from __future__ import annotations

import ast
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from autograd_fix import facts
from autograd_fix.analysis.index import hints, search, syntax, vocabulary
from autograd_fix.analysis.index.effects import Effects
from autograd_fix.analysis.index.outline import Outline
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.index.vocabulary import Vocabulary
from autograd_fix.findings import Span
from autograd_fix.source.document import Document

_TORCH_LIBRARIES = ("torch", "torchvision", "torchaudio")
_ARRAY_LIBRARIES = ("numpy", "pandas", "cv2", "scipy")
_OF_NN = ("Module", "Sequential", "Parameter", "functional")

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Unit:
    """An outermost function or method. With no `function` it is a class, or the module's own statements."""

    module: Module
    function: Definition | None = None
    classes: tuple[ast.ClassDef, ...] = ()

    @property
    def vocabulary(self) -> Vocabulary:
        return self.module.vocabulary(self.function or (*self.classes[-1:], self.module.tree)[0])

    @property
    def body(self) -> list[ast.stmt]:
        return (self.function or self.module.tree).body

    @property
    def name(self) -> str:
        names = [each.name for each in (*self.classes, self.function) if each is not None]
        return ".".join(names) or "the top level"

    @property
    def line(self) -> int:
        return self.function.lineno if self.function else 1


@dataclass(frozen=True)
class Members:
    """What a class body defines."""

    definitions: dict[str, ast.stmt]
    fields: tuple[tuple[str, ast.expr | None], ...]


class Use(NamedTuple):
    """A variable, an attribute or a string with a given name."""

    node: ast.expr
    parent: ast.AST
    around: list[syntax.Position]

    @property
    def statement(self) -> ast.stmt:
        return self.around[-1].statement

    @property
    def call(self) -> ast.Call | None:
        """The call of which it is the callee."""
        return self.parent if isinstance(self.parent, ast.Call) and self.parent.func is self.node else None

    @property
    def receiver(self) -> ast.expr | None:
        return self.node.value if isinstance(self.node, ast.Attribute) else None

    @property
    def is_on_self(self) -> bool:
        return isinstance(self.receiver, ast.Name) and self.receiver.id == "self"


class Module:
    def __init__(self, document: Document) -> None:
        self.tree = document.parse()
        self.document = document
        self.path = document.path
        self.size = document.code.count("\n")
        self.is_context = False
        """Whether the check of another file has asked for it."""
        self.bindings: dict[str, list[ast.stmt]] = {}
        self.star_imports: list[ast.ImportFrom] = []
        self.units: list[Unit] = []
        self._top_level = Unit(self)
        self._members: dict[ast.ClassDef, Members] = {}
        self._vocabularies: dict[ast.AST, Vocabulary] = {}
        self._effects: dict[ast.AST, Effects] = {}
        self._names: dict[ast.AST, set[str]] = {}
        self._units_by_word: dict[str, list[Unit]] = {}
        self._assigned: dict[ast.AST, set[str]] = {}
        self._spelt: dict[ast.stmt, dict[object, list[tuple[ast.AST, ast.expr]]]] = {}
        self._uses: dict[str, list[Use]] = {}
        self._imports: dict[ast.AST, dict[str, list[tuple[int, str]]]] = {}
        for statement in syntax.own_statements(self.tree.body):
            self._note(statement)
        self._starts = [unit.line for unit in self.units]

    def _note(self, statement: ast.stmt) -> None:
        names: list[str] = []
        if isinstance(statement, syntax.DEFINITIONS):
            names = [statement.name]
            self.units += self._units_in(statement, ())
        elif isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*":
            self.star_imports.append(statement)
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            names = [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
        elif isinstance(statement, ast.Assign):
            names = [name for target in statement.targets for name in syntax.stored_names(target)]
        elif isinstance(statement, (ast.AnnAssign, ast.AugAssign, ast.For)):
            names = list(syntax.stored_names(statement.target))
        for name in names:
            self.bindings.setdefault(name, []).append(statement)

    def _units_in(self, statement: ast.stmt, classes: tuple[ast.ClassDef, ...]) -> Iterator[Unit]:
        if isinstance(statement, Definition):
            yield Unit(self, statement, classes)
        elif isinstance(statement, ast.ClassDef):
            for inner in syntax.own_statements(statement.body):
                yield from self._units_in(inner, (*classes, statement))

    # Places

    def unit_at(self, line: int) -> Unit:
        index = bisect_right(self._starts, line)
        if index and (function := self.units[index - 1].function) and line <= (function.end_lineno or 0):
            return self.units[index - 1]
        return self._top_level

    def around(self, node: Located) -> list[syntax.Position]:
        return syntax.positions(self.tree.body, syntax.start(node))

    @cached_property
    def outermost(self) -> frozenset[ast.stmt]:
        """The statements that are under no condition."""
        return frozenset(self.tree.body)

    @cached_property
    def lines(self) -> list[str]:
        code = self.document.code
        return self.document.lines if self.document.text is code else code.split("\n")

    @property
    def text_lines(self) -> list[str]:
        """As `lines`, with nothing masked."""
        return self.document.lines

    def span(self, node: Located) -> Span:
        end_line, end_offset = syntax.end(node)
        return Span(
            node.lineno, self._column(*syntax.start(node)), end_line, self._column(end_line, end_offset)
        )

    def _column(self, line: int, byte_offset: int) -> int:
        text = self.lines[line - 1]
        if not text.isascii():
            byte_offset = len(text.encode(errors="replace")[:byte_offset].decode(errors="replace"))
        return byte_offset + 1

    # Names

    def statements_with(self, word: str | re.Pattern[str]) -> list[list[syntax.Position]]:
        """The statements whose text has the word, each with those around it. Only these need be walked."""
        code = self.document.code
        starts = (
            search.offsets(code, word) if isinstance(word, str) else map(re.Match.start, word.finditer(code))
        )
        found: dict[ast.stmt, list[syntax.Position]] = {}
        for offset in starts:
            line = bisect_right(self._line_starts, offset)
            column = len(code[self._line_starts[line - 1] : offset].encode(errors="replace"))
            if around := syntax.positions(self.tree.body, (line, column)) or self._decorated_at(line):
                found.setdefault(around[-1].statement, around)
                if isinstance(around[-1].statement, syntax.DEFINITIONS) and (
                    inner := self._decorated_at(line)
                ):
                    found.setdefault(inner[-1].statement, inner)
        return list(found.values())

    def _decorated_at(self, line: int) -> list[syntax.Position]:
        """A definition's position starts below its decorators."""
        found = self._decorators.get(line)
        return [] if found is None else self.around(found)

    @cached_property
    def _decorators(self) -> dict[int, ast.stmt]:
        classes = [cls for unit in self.units for cls in unit.classes]
        tops = [each for each in syntax.own_statements(self.tree.body) if isinstance(each, ast.ClassDef)]
        definitions = [*classes, *tops, *filter(None, (unit.function for unit in self.units))]
        return {
            line: each
            for each in definitions
            for line in range(
                each.decorator_list[0].lineno if each.decorator_list else each.lineno, each.lineno
            )
        }

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        return array("I", accumulate((len(line) + 1 for line in self.lines), initial=0))

    def uses(self, name: str) -> list[Use]:
        if name not in self._uses:
            self._uses[name] = [
                Use(node, parent, around)
                for around in self.statements_with(name)
                for parent, node in self._spellings(around[-1].statement).get(name, ())
            ]
        return self._uses[name]

    def _spellings(self, statement: ast.stmt) -> dict[object, list[tuple[ast.AST, ast.expr]]]:
        if statement not in self._spelt:
            found = self._spelt[statement] = {}
            for parent, node in syntax.with_parents(statement):
                if isinstance(node, ast.expr) and isinstance(spelling := syntax.spelling(node), str):
                    found.setdefault(spelling, []).append((parent, node))
        return self._spelt[statement]

    def calls(self, name: str) -> list[Use]:
        return [use for use in self.uses(name) if use.call]

    def vocabulary(self, node: ast.AST) -> Vocabulary:
        """For the module's tree, that of the statements outside its functions and classes."""
        if node not in self._vocabularies:
            if isinstance(node, ast.ClassDef):
                found = vocabulary.joined(map(self.vocabulary, [*node.bases, *node.body]))
            elif isinstance(node, ast.Module):
                found = vocabulary.of_nodes(s for s in node.body if not isinstance(s, syntax.DEFINITIONS))
            elif isinstance(node, Definition) and node.args.args and self.unit_at(node.lineno).classes:
                found = vocabulary.of_nodes([node], node.args.args[0].arg)
            else:
                found = vocabulary.of_nodes([node])
            self._vocabularies[node] = found
        return self._vocabularies[node]

    def names_in(self, node: ast.AST) -> set[str]:
        if node not in self._names:
            self._names[node] = syntax.loaded_names(node)
        return self._names[node]

    def spelling(self, node: ast.expr) -> str:
        """As the file has it, with its own quotes, if it stands on one line."""
        span = self.span(node)
        own = self.text_lines[span.line - 1][span.column - 1 : span.end_column - 1]
        return own if span.line == span.end_line else ast.unparse(node)

    def assigned_in(self, node: ast.AST) -> set[str]:
        """The variables and attributes that it assigns, as dotted names."""
        if node not in self._assigned:
            stored = (each for each in syntax.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))
            names = {syntax.dotted(each) for each in stored if isinstance(each, ast.expr)}
            self._assigned[node] = {
                *filter(None, names),
                *(f"self.{name}" for name in self.vocabulary(node).assigned),
            }
        return self._assigned[node]

    def sets_to_true(self, name: str) -> bool:
        """Whether a statement assigns `True` to a variable or an attribute of this name."""
        return any(
            isinstance(use.parent, (ast.Assign, ast.AnnAssign)) and syntax.is_true(use.parent.value)
            for use in self.uses(name)
        )

    @cached_property
    def rebound_globals(self) -> frozenset[str]:
        statements = (around[-1].statement for around in self.statements_with("global"))
        return frozenset(name for each in statements if isinstance(each, ast.Global) for name in each.names)

    # Imports

    @cached_property
    def import_statements(self) -> list[ast.Import | ast.ImportFrom]:
        statements = (around[-1].statement for around in self.statements_with("import"))
        return [each for each in statements if isinstance(each, (ast.Import, ast.ImportFrom))]

    @cached_property
    def libraries(self) -> set[str]:
        """The first name of each absolute import."""
        found: set[str] = set()
        for statement in self.import_statements:
            if isinstance(statement, ast.Import):
                found.update(alias.name.partition(".")[0] for alias in statement.names)
            elif not statement.level:
                found.add((statement.module or "").partition(".")[0])
        return found

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """For each name, those that an import's `as` gives it."""
        found: dict[str, list[str]] = {}
        for alias in (alias for each in self.import_statements for alias in each.names if alias.asname):
            found.setdefault(alias.name.rpartition(".")[2], []).append(alias.asname or "")
        return found

    def sources_of(self, name: str, unit: Unit) -> list[tuple[int, str]]:
        """The leading dots and the module of each import that binds the name for that unit."""
        own = self._imports_in(unit.function).get(name) if unit.function else None
        return own or self._imports_in(self.tree).get(name, [])

    def _imports_in(self, scope: Definition | ast.Module) -> dict[str, list[tuple[int, str]]]:
        if scope not in self._imports:
            found = self._imports[scope] = {}
            for statement in syntax.own_statements(scope.body):
                if isinstance(statement, ast.Import):
                    for alias in statement.names:
                        name = alias.asname or alias.name.partition(".")[0]
                        found.setdefault(name, []).append((0, alias.name))
                elif isinstance(statement, ast.ImportFrom):
                    for alias in statement.names:
                        source = statement.level, statement.module or ""
                        found.setdefault(alias.asname or alias.name, []).append(source)
        return self._imports[scope]

    # What the file is

    @cached_property
    def outline(self) -> Outline:
        return Outline(self)

    @cached_property
    def uses_torch(self) -> bool:
        if not self.libraries.isdisjoint(_TORCH_LIBRARIES) or self.sources_of("torch", self._top_level):
            return True
        return any(self._is_torchs(name) for name in ("torch", "nn", "F") if name not in self.bindings)

    def _is_torchs(self, name: str) -> bool:
        """`F.relu` with no import in sight, and not some variable called `F`."""
        variables = [use for use in self.uses(name) if isinstance(use.node, ast.Name)]
        if any(isinstance(getattr(use.node, "ctx", None), ast.Store) for use in variables):
            return False
        members = [use.parent.attr for use in variables if isinstance(use.parent, ast.Attribute)]
        if name == "nn":
            return any(facts.layer(member) or member in _OF_NN for member in members)
        return any(name == "torch" or facts.op(f"torch.nn.functional.{member}") for member in members)

    @cached_property
    def uses_numpy(self) -> bool:
        return not self.libraries.isdisjoint(_ARRAY_LIBRARIES)

    @cached_property
    def uses_cuda(self) -> bool:
        return any(syntax.mentions(around[-1].statement, "cuda") for around in self.statements_with("cuda"))

    @cached_property
    def has_a_dataset(self) -> bool:
        classes = (each for each in self.tree.body if isinstance(each, ast.ClassDef))
        return any(hints.is_dataset(syntax.last_name(base)) for each in classes for base in each.bases)

    @cached_property
    def trusts_usage(self) -> bool:
        """Whether a tensor's method shows a tensor here. Other array libraries have the same methods."""
        return self.uses_torch or self.is_excerpt

    @cached_property
    def is_excerpt(self) -> bool:
        """Whether it may be a piece of a longer program, whose other names are out of sight."""
        return self.document.kind == "fragment" or not self.import_statements

    @cached_property
    def literal_flags(self) -> list[ast.expr]:
        """The `True` of each `inplace=True`, in a file that uses torch."""
        statements = (around[-1].statement for around in self.statements_with("inplace") if self.uses_torch)
        keywords = (
            each for statement in statements for call in syntax.calls_in(statement) for each in call.keywords
        )
        return [each.value for each in keywords if each.arg == "inplace" and syntax.is_true(each.value)]

    @cached_property
    def switched_layers(self) -> dict[str, ast.expr]:
        """The layer classes whose `inplace` a loop over a model's modules turns on, each with the `True`."""
        found: dict[str, ast.expr] = {}
        for use in self.uses("inplace"):
            statements = [position.statement for position in use.around]
            is_sweep = any(
                isinstance(each, ast.For) and syntax.last_name(each.iter).endswith("modules")
                for each in statements
            )
            if is_sweep and isinstance(use.parent, ast.Assign) and syntax.is_true(use.parent.value):
                tests = vocabulary.of_nodes(each.test for each in statements if isinstance(each, ast.If))
                found |= dict.fromkeys(filter(facts.layer, sorted(tests.words)), use.parent.value)
        return found

    # Definitions

    def members(self, cls: ast.ClassDef) -> Members:
        if cls not in self._members:
            definitions: dict[str, ast.stmt] = {}
            fields = []
            for statement in syntax.own_statements(cls.body):
                if isinstance(statement, syntax.DEFINITIONS):
                    if not {"setter", "deleter", "overload"} & set(syntax.decorators(statement)):
                        definitions[statement.name] = statement
                elif isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                    definitions[statement.targets[0].id] = statement
                elif isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
                    fields.append((statement.target.id, statement.value))
                    if statement.value is not None:
                        definitions[statement.target.id] = statement
            self._members[cls] = Members(definitions, tuple(fields))
        return self._members[cls]

    def assigns_later(self, cls: ast.ClassDef, name: str) -> bool:
        """Whether a method other than `__init__` may assign this attribute."""
        return any(
            name in self.vocabulary(unit.function).assigned
            for unit in self.units_with(name)
            if unit.function and cls in unit.classes and unit.function.name != "__init__"
        )

    def units_with(self, word: str) -> Iterable[Unit]:
        """Those whose text has the word."""
        if word not in self._units_by_word:
            offsets = search.offsets(self.document.code, word)
            lines = (bisect_right(self._line_starts, offset) for offset in offsets)
            self._units_by_word[word] = list(dict.fromkeys(map(self.unit_at, lines)))
        return self._units_by_word[word]

    def own_attributes(self, method: Located) -> set[str]:
        return self.vocabulary(method).own

    def effects(self, function: FunctionNode) -> Effects:
        if function not in self._effects:
            self._effects[function] = Effects(self, function)
        return self._effects[function]

    def methods_named(self, name: str) -> Iterator[Unit]:
        return (unit for unit in self.units if unit.classes and unit.function and unit.function.name == name)

    def may_wrap(self, decorator: Located) -> bool:
        """Whether a decorator defines a function that it could return in the place of the one given."""
        return any(isinstance(node, FunctionNode) for node in syntax.walk(decorator)[1:])
