"""One parsed file: its top-level names, and the units of code that can be run on their own."""

from __future__ import annotations

import ast
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, repeat
from operator import add

from autograd_fix import facts
from autograd_fix.analysis.index import dormant, hints, syntax
from autograd_fix.analysis.index.effects import Effects
from autograd_fix.analysis.index.outline import Outline
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.findings import Span
from autograd_fix.source.document import Document

_TORCH_WITHOUT_IMPORT = re.compile(r"(?<![\w.])(torch|nn|F)\.(\w+)")
_ARRAY_LIBRARIES = ("numpy", "pandas", "cv2", "scipy")
_TORCH_IMPORT = re.compile(r"torch(?:(?<=import torch)|(?<=from torch)|(?<=, torch))(?:vision|audio)?\b")
_SWITCHED_ON = re.compile(r"\.inplace *= *True")
_ALIAS = re.compile(r"as(?<=\sas)\s+(\w+)")
_WORD_CHARACTER = re.compile(r"\w")
_GLOBAL = re.compile(r"global ([\w, ]+)")
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_NESTED_FUNCTION = re.compile(r"\b(?:def|lambda)\b")
Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Unit:
    """An outermost function or method, or with no `function` the module's own statements."""

    module: Module
    function: Definition | None = None
    classes: tuple[ast.ClassDef, ...] = ()

    @cached_property
    def text(self) -> str:
        if self.function is None and self.classes:
            return self.module.text_of(self.classes[-1])
        if self.function is None:
            body = (s for s in self.module.tree.body if not isinstance(s, syntax.DEFINITIONS))
            return "\n".join(self.module.text_of(statement) for statement in body)
        return self.module.text_of(self.function)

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


class Module:
    def __init__(self, document: Document) -> None:
        self.tree = document.parse()
        self.document = document
        self.path = document.path
        self.code = document.code
        self.size = self.code.count("\n")
        """How many lines its tree has in memory."""
        self.is_compact = self.is_context = False
        self.bindings: dict[str, list[ast.stmt]] = {}
        self.star_imports: list[ast.ImportFrom] = []
        self._units: list[Unit] = []
        self._top_level = Unit(self)
        self._members: dict[ast.ClassDef, Members] = {}
        self._assigned: dict[ast.ClassDef, frozenset[str]] = {}
        self._attributes: dict[ast.AST, set[str]] = {}
        self._effects: dict[ast.AST, Effects] = {}
        self._names: dict[ast.AST, set[str]] = {}
        self._identifiers: dict[ast.stmt, set[str]] = {}
        self._set_to_true: dict[str, bool] = {}
        self._imports: dict[ast.AST, dict[str, list[tuple[int, str]]]] = {}
        for statement in syntax.own_statements(self.tree.body):
            self._note(statement)
        self._starts = [unit.line for unit in self._units]

    def _note(self, statement: ast.stmt) -> None:
        names: list[str] = []
        if isinstance(statement, syntax.DEFINITIONS):
            names = [statement.name]
            self._units += self._units_in(statement, ())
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

    def compact(self) -> None:
        """Let go of its functions' bodies, and of all that refers to them."""
        self.size, self.is_compact = self.code.count("\n"), True
        for function in (unit.function for unit in self._units if isinstance(unit.function, ast.FunctionDef)):
            self.size -= _weight_of_body(function)
            dormant.put_to_sleep(function, self._wake)
        for cache in (
            self._members,
            self._assigned,
            self._attributes,
            self._effects,
            self._names,
            self._identifiers,
            self._imports,
        ):
            cache.clear()

    def _wake(self, function: ast.FunctionDef) -> list[ast.stmt]:
        self.size, self.is_compact = self.size + _weight_of_body(function), False
        return dormant.parse_body(function, self.lines)

    def unit_at(self, line: int) -> Unit:
        index = bisect_right(self._starts, line)
        if index and (function := self._units[index - 1].function) and line <= (function.end_lineno or 0):
            return self._units[index - 1]
        return self._top_level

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

    def matches(self, pattern: re.Pattern[str]) -> Iterator[tuple[re.Match[str], list[syntax.Position]]]:
        """Each match in code, with the statements around it. Docstrings and comment lines do not count."""
        for match in pattern.finditer(self.code):
            if around := self._around_offset(match.start()):
                yield match, around

    def statements_matching(self, pattern: re.Pattern[str]) -> Iterator[list[syntax.Position]]:
        """As `matches`, skipping to the last line of each signature or simple statement that has one."""
        offset = 0
        while match := pattern.search(self.code, offset):
            offset = match.end()
            if around := self._around_offset(match.start()):
                yield around
                statement = around[-1].statement
                if isinstance(statement, Definition) and statement.body[0].lineno > statement.lineno:
                    offset = max(offset, self._line_starts[statement.body[0].lineno - 2])
                elif not syntax.blocks(statement):
                    offset = max(offset, self._line_starts[syntax.end(statement)[0] - 1])

    def sets_to_true(self, name: str) -> bool:
        """Whether a statement assigns `True` to a variable or an attribute of this name."""
        if name not in self._set_to_true:
            statements = (around[-1].statement for around in self.statements_matching(re.compile(name)))
            self._set_to_true[name] = any(
                syntax.is_true(each.value) and name in map(syntax.last_name, syntax.targets(each))
                for each in statements
                if isinstance(each, (ast.Assign, ast.AnnAssign))
            )
        return self._set_to_true[name]

    def words_ending(self, *endings: str) -> Iterator[tuple[int, list[syntax.Position]]]:
        """As `matches`, by offset. For a name that is sought once, a pattern costs far more than `find`."""
        for offset in sorted({each for ending in endings for each in word_endings(self.code, ending)}):
            if around := self._around_offset(offset):
                yield offset, around

    def _around_offset(self, offset: int) -> list[syntax.Position]:
        line = bisect_right(self._line_starts, offset)
        before = self.code[self._line_starts[line - 1] : offset]
        if before.lstrip().startswith("#"):
            return []
        around = syntax.positions(self.tree.body, (line, len(before.encode(errors="replace"))))
        return [] if around and _is_docstring(around[-1].statement) else around

    @cached_property
    def _line_starts(self) -> Sequence[int]:
        return array("I", accumulate(map(add, map(len, self.code.split("\n")), repeat(1)), initial=0))

    @cached_property
    def outermost(self) -> frozenset[ast.stmt]:
        """The statements that are under no condition."""
        return frozenset(self.tree.body)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self)

    def around(self, node: Located) -> list[syntax.Position]:
        return syntax.positions(self.tree.body, syntax.start(node))

    @cached_property
    def lines(self) -> list[str]:
        return self.document.lines if self.document.text is self.code else self.code.split("\n")

    @property
    def text_lines(self) -> list[str]:
        """As `lines`, with nothing masked."""
        return self.document.lines

    def text_of(self, node: Located) -> str:
        """The whole lines that it stands on."""
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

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

    @cached_property
    def uses_torch(self) -> bool:
        if any(
            isinstance(around[-1].statement, (ast.Import, ast.ImportFrom))
            for _, around in self.matches(_TORCH_IMPORT)
        ):
            return True
        if any(isinstance(statement, ast.ImportFrom) for statement in self.bindings.get("torch", ())):
            return True
        if not any(f"{name}." in self.code and name not in self.bindings for name in ("torch", "nn", "F")):
            return False
        found = self.matches(_TORCH_WITHOUT_IMPORT)
        return any(
            self._is_torchs(*match.groups()) and match[1] in self.names_in(around[-1].statement)
            for match, around in found
        )

    def _is_torchs(self, name: str, member: str) -> bool:
        """`F.relu` with no import in sight, and not some variable called `F`."""
        if name in self.bindings or re.search(rf"{name}(?<![\w.]{name})(?:, \w+)* ?=[^=]", self.code):
            return False
        if name == "nn":
            return facts.layer(member) is not None or member in (
                "Module",
                "Sequential",
                "Parameter",
                "functional",
            )
        return name == "torch" or facts.op(f"torch.nn.functional.{member}") is not None

    @cached_property
    def uses_numpy(self) -> bool:
        return any(
            f"{word} {name}" in self.code for word in ("import", "from", ",") for name in _ARRAY_LIBRARIES
        )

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
        return self.document.kind == "fragment" or "import " not in self.code

    @cached_property
    def switched_layers(self) -> frozenset[str]:
        """The classes of layer whose `inplace` a loop over a model's modules turns on."""
        found: set[str] = set()
        for _, around in self.matches(_SWITCHED_ON):
            statements = [position.statement for position in around]
            if any(
                isinstance(each, ast.For) and syntax.last_name(each.iter).endswith("modules")
                for each in statements
            ):
                tests = (
                    node for each in statements if isinstance(each, ast.If) for node in ast.walk(each.test)
                )
                found.update(
                    syntax.last_name(node) for node in tests if isinstance(node, (ast.Name, ast.Attribute))
                )
        return frozenset(name for name in found if facts.layer(name))

    @cached_property
    def aliases(self) -> dict[str, list[str]]:
        """For each name, those that an `as` gives it."""
        found: dict[str, list[str]] = {}
        for match in _ALIAS.finditer(self.code):
            before = self.code[max(0, match.start() - 200) : match.start()]
            if name := re.match(r"\s*(\w+)", before[::-1]):
                found.setdefault(name[1][::-1], []).append(match[1])
        return found

    @cached_property
    def looks_up_globals(self) -> bool:
        return "globals()[" in self.code

    @cached_property
    def rebound_globals(self) -> frozenset[str]:
        return frozenset(name.strip() for names in _GLOBAL.findall(self.code) for name in names.split(","))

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

    def assigned_later(self, cls: ast.ClassDef) -> frozenset[str]:
        """The attributes that methods other than `__init__` seem to assign."""
        if cls not in self._assigned:
            methods = [s for s in cls.body if isinstance(s, Definition) and s.name != "__init__"]
            text = "\n".join(self.text_of(method) for method in methods)
            found = re.findall(r"self\.(?:(\w+)\b(?=[\w., ]*(?::[^=\n]+)?[-+*/]?=[^=])|\w+\(.(\w+))", text)
            self._assigned[cls] = frozenset(name for pair in found for name in pair)
        return self._assigned[cls]

    def own_attributes(self, method: Located) -> set[str]:
        """The `x` of each `self.x`. With them "" if `self` is used whole, and "super" if that is how."""
        if method not in self._attributes:
            own = method.args.args[0].arg if isinstance(method, Definition) and method.args.args else "self"
            text = self.text_of(method)
            uses = re.findall(rf"{own}\b(?<!\w{own})(?:\.(\w+))?", text)  # a literal start is found fast
            names = self._attributes[method] = set(uses[1:] if uses[:1] == [""] else uses)  # the parameter
            if "super(" in text:
                names |= {"", "super"}
            if names & {"children", "modules", "named_children", "named_modules", "_modules"}:
                names.add("")
        return self._attributes[method]

    def effects(self, function: FunctionNode) -> Effects:
        if function not in self._effects:
            self._effects[function] = Effects(self, function)
        return self._effects[function]

    def methods_named(self, name: str) -> Iterator[Unit]:
        return (unit for unit in self._units if unit.classes and unit.function and unit.function.name == name)

    def may_wrap(self, decorator: Located) -> bool:
        """Whether a decorator defines a function that it could return in the place of the one given."""
        return _NESTED_FUNCTION.search(self.text_of(decorator).partition("\n")[2]) is not None

    def identifiers(self, statement: ast.stmt) -> set[str]:
        """The names and attributes that it uses. A word in a comment, a string or an import is no use."""
        if statement not in self._identifiers:
            nodes = syntax.walk(*syntax.heads(statement))
            named = (node for node in nodes if isinstance(node, (ast.Name, ast.Attribute)))
            self._identifiers[statement] = set(map(syntax.last_name, named))
        return self._identifiers[statement]

    def names_in(self, node: ast.AST) -> set[str]:
        if node not in self._names:
            self._names[node] = syntax.loaded_names(node)
        return self._names[node]


def word_endings(code: str, ending: str) -> Iterator[int]:
    """The offsets at which that text stands, with no letter, digit or underscore after it."""
    offset = code.find(ending)
    while offset >= 0:
        end = offset + len(ending)
        if not _WORD_CHARACTER.match(code, end):
            yield offset
        offset = code.find(ending, offset + 1)


def _weight_of_body(function: ast.FunctionDef) -> int:
    """Its text and its signature stay, which take about a fifth of the memory."""
    return (syntax.end(function)[0] - function.lineno) * 4 // 5


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
