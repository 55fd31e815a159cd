"""The project's modules, parsed on demand."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import search
from autograd_fix.analysis.index.imports import ImportGraph
from autograd_fix.analysis.index.leads import Leads
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.reach import Reach
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.source.document import SourceError
from autograd_fix.source.project import Project

_WIDE_SYMBOL = re.compile(r"[^\x00-\xff](?<!\w)")
"""One emoji makes Python store each character of a text in four bytes."""

T = TypeVar("T")


class Program:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.imports = ImportGraph(project, self.text)
        self.reach = Reach(self)
        self.training = Leads(self, Mark.BACKWARD, Mark.STEP)
        self.given_losses = Leads(self, Mark.GIVEN_LOSS)
        self.hooking = Leads(self, Mark.HOOK)
        self.used: set[Path] = set()
        """The modules asked for since this was last emptied."""
        self._modules: OrderedDict[Path, Module] = OrderedDict()
        self._lines = 0
        self._texts: dict[Path, str] = {}
        self._text_size = 0
        self._searches: dict[tuple[Callable[[str, str], bool], str], dict[Path, None]] = {}
        self._facts: dict[Path, dict[object, Any]] = {}
        self._users: dict[tuple[Path, str, str], list[Path]] = {}
        self._broken: set[Path] = set()

    def module(self, path: Path) -> Module:
        module = self._modules.get(path)
        if module is None:
            module = self._modules[path] = Module(self.project.document(path))
            self._lines += module.size
        self._modules.move_to_end(path)
        self.used.add(path)
        return module

    def context(self, path: Path) -> Module | None:
        """A module that is only read for context, so that its faults are not ours to report."""
        if path in self._broken or not self.imports.is_source(path):
            return None
        try:
            module = self.module(path)
        except SourceError:
            self._broken.add(path)
            return None
        module.is_context = True
        return module

    def fact(self, path: Path, find: Callable[..., T], *arguments: object) -> T | None:
        """`find(module, *arguments)`, kept after the tree is gone, so it must hold no node.

        None if the file cannot be parsed.
        """
        known, key = self._facts.setdefault(path, {}), (find, arguments)
        if key not in known:
            was_context = path in self._modules and self._modules[path].is_context
            module = self.context(path)
            known[key] = None if module is None else find(module, *arguments)
            if module is not None:
                module.is_context = was_context
        found: T | None = known[key]
        return found

    # Searches that pick the files to parse

    def text(self, path: Path) -> str:
        """For searches, and so made small: it has the file's words and lines, and not its columns."""
        text = self._texts.get(path)
        if text is None:
            try:
                text = self.project.document(path).text
            except SourceError:
                text = self.project.undecoded(path)
            if not text.isascii():
                text = _WIDE_SYMBOL.sub("?", text)
            text = text.replace("    ", " ")
            if self._text_size <= limits.CACHED_TEXT:
                self._texts[path] = text
                self._text_size += len(text)
        return text

    def has_word(self, path: Path, word: str) -> bool:
        return search.has_word(self.text(path), word)

    def files_with(self, word: str) -> Iterable[Path]:
        return self._search(search.has_word, word)

    def files_that_may_call(self, word: str) -> Iterable[Path]:
        return self._search(search.may_call, word)

    def _search(self, finds: Callable[[str, str], bool], word: str) -> Iterable[Path]:
        if (finds, word) not in self._searches:
            paths = (path for path in self.project.sources() if finds(self.text(path), word))
            self._searches[finds, word] = dict.fromkeys(paths)
        return self._searches[finds, word].keys()

    # Definitions and their users

    def defines_method(self, name: str) -> bool:
        return any(self.files_with_method(name))

    def files_with_method(self, name: str) -> Iterator[Path]:
        return (path for path in self._search(_may_define, name) if self.fact(path, _has_method, name))

    def users(self, path: Path, imported_as: str, name: str) -> Iterator[Path]:
        """The files that can import something from this one and that have the name, nearest first."""
        key = path, imported_as, name
        if key not in self._users:
            paths = self.imports.importers(path, imported_as, only_takers=name == imported_as)
            paths = [each for each in paths if self.has_word(each, name)]
            self._users[key] = sorted(paths, key=lambda each: _distance(path.parts, each.parts))
        return iter(self._users[key])

    def users_by_level(self, path: Path, names: set[str]) -> Iterator[dict[Path, list[str]]]:
        """The files that use these top-level names, then those that use what they define, and so on.

        Each comes with the names that it takes.
        """
        newest, seen = {path: sorted(names)}, {path}
        for _ in range(limits.ENTRY_LEVELS):
            wider = {*newest[path], *self._definitions_using(path, newest[path])}
            if len(wider) == len(newest[path]):
                break
            newest[path] = sorted(wider)
        for _ in range(limits.ENTRY_LEVELS):
            users: dict[Path, list[str]] = {}
            for source, used in newest.items():
                for name in used:
                    for user in self.users(source, name, name):
                        if user not in seen:
                            users.setdefault(user, []).append(name)
            seen.update(users)
            yield users
            nearest = islice((each for each in users if each.name != "__init__.py"), limits.ENTRY_FILES)
            newest = {each: self._definitions_using(each, users[each]) for each in nearest}

    def _definitions_using(self, path: Path, names: Iterable[str]) -> list[str]:
        found = (self.fact(path, _definitions_using, name) or () for name in names)
        return list(dict.fromkeys(each for names in found for each in names))

    def flag_factories(self, path: Path) -> list[str]:
        """The top-level functions that spell out an `inplace=True`."""
        return (self.fact(path, _flag_factories) or []) if self.has_word(path, "True") else []

    # Memory

    def trim(self, lines: int) -> set[Path]:
        """Drop the least lately used trees until so many lines are left, and return their files.

        Those that were read for context go last, as they are needed again. Never call this during a check.
        """
        gone: set[Path] = set()
        if self._lines > lines:
            older = list(self._modules.values())[: -limits.CACHED_NEIGHBOURS]
            for module in sorted(older, key=lambda each: each.is_context):
                if self._lines > lines * 0.95:  # or each further file would have to make room
                    gone.add(module.path)
                    self._drop(module)
        return gone

    def _drop(self, module: Module) -> None:
        self._lines -= self._modules.pop(module.path).size
        vars(module).clear()  # its units refer back to it, and the tree should not wait for the collector

    def forget(self, path: Path) -> None:
        if path in self._modules:
            self._drop(self._modules[path])
        self._broken.discard(path)
        self._users.clear()
        self._facts.pop(path, None)
        old = self._texts.pop(path, None)
        self._text_size -= len(old or "")
        new = self.text(path) if self._searches else ""
        words = search.words(f"{old} {new}")
        for finds, word in [key for key in self._searches if old is None or key[1] in words]:
            if finds(new, word) != (path in self._searches[finds, word]):
                del self._searches[finds, word]
        for index in (self.imports, self.reach, self.training, self.given_losses, self.hooking):
            index.forget(path)


def _may_define(text: str, name: str) -> bool:
    return any(
        text[max(0, at - 20) : at].rstrip(" \t\\\n").endswith("def") for at in search.offsets(text, name)
    )


def _has_method(module: Module, name: str) -> bool:
    return any(module.methods_named(name))


def _definitions_using(module: Module, name: str) -> list[str]:
    outermost = (use.around[0].statement for use in module.uses(name))
    return list(dict.fromkeys(filter(None, (getattr(each, "name", "") for each in outermost))))


def _flag_factories(module: Module) -> list[str]:
    return [unit.name for unit in module.outline.units(Mark.FLAG) if unit.function and not unit.classes]


def _distance(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    """How many folders up from one file the other is found."""
    return len(a) - next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), 0)
