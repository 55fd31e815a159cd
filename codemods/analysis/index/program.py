"""The project's modules, parsed on demand."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, repeat
from pathlib import Path

from autograd_fix.analysis import limits
from autograd_fix.analysis.index.imports import ImportGraph
from autograd_fix.analysis.index.leads import Leads
from autograd_fix.analysis.index.outline import Mark
from autograd_fix.analysis.index.patches import Patches
from autograd_fix.analysis.index.source_files import Module, word_endings
from autograd_fix.analysis.index.top_level import TopLevel
from autograd_fix.project import Project
from autograd_fix.source.document import SourceError

_METHOD = re.compile(r"def (\w+)\(\s*self\b")
_WIDE_SYMBOL = re.compile(r"[^\x00-\xff](?<!\w)")
"""One emoji makes Python store each character of a text in four bytes."""
_HAS_FLAG = re.compile(r"inplace\W{1,4}True|LU6?\([^()]*True\)")


class Program:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.imports = ImportGraph(project, self.text)
        self.patches = Patches(project, self.text)
        self.training = Leads(self, Mark.BACKWARD, Mark.STEP)
        self.given_losses = Leads(self, Mark.GIVEN_LOSS)
        self.hooking = Leads(self, Mark.HOOK)
        self.used: set[Path] = set()
        """The modules asked for since this was last emptied."""
        self._modules: OrderedDict[Path, Module] = OrderedDict()
        self._sizes: dict[Path, int] = {}
        self._resized: set[Path] = set()
        """The modules whose size may have changed since it was noted."""
        self._texts: dict[Path, str] = {}
        self._text_size = 0
        self._methods: set[str] | None = None
        self._with_token: dict[str, set[Path]] = {}
        self._factories: dict[Path, list[str]] = {}
        self._definitions: dict[Path, TopLevel] = {}
        self._users: dict[tuple[Path, str, str], list[Path]] = {}
        self._mentioned: dict[Path, dict[str, bool]] = {}
        self._broken: set[Path] = set()

    def module(self, path: Path) -> Module:
        module = self._modules.get(path)
        if module is None:
            module = self._modules[path] = Module(self.project.document(path))
        self._modules.move_to_end(path)
        self.used.add(path)
        self._resized.add(path)
        return module

    def context(self, path: Path) -> Module | None:
        """A module that is only read for context, so that its faults are not ours to report."""
        if path in self._broken or path.suffix not in (".py", ".ipynb"):
            return None
        try:
            module = self.module(path)
        except SourceError:
            self._broken.add(path)
            return None
        module.is_context = True
        return module

    def text(self, path: Path) -> str:
        """For searches, and so made small: it has the file's words and lines, and not its columns."""
        text = self._texts.get(path)
        if text is None:
            try:
                text = self.project.document(path).text
            except SourceError:
                text = ""
            if not text.isascii():
                text = _WIDE_SYMBOL.sub("?", text)
            text = text.replace("    ", " ")
            if self._text_size <= limits.CACHED_TEXT:
                self._texts[path] = text
                self._text_size += len(text)
        return text

    def defines_method(self, name: str) -> bool:
        if self._methods is None:
            self._methods = {
                found for path in self.project.files() for found in _METHOD.findall(self.text(path))
            }
        return name in self._methods

    def files_with(self, token: str) -> set[Path]:
        if token not in self._with_token:
            self._with_token[token] = {path for path in self.project.files() if token in self.text(path)}
        return self._with_token[token]

    def users(self, path: Path, imported_as: str, name: str) -> Iterator[Path]:
        """The files that can import something from this one and that mention the name, nearest first."""
        key = path, imported_as, name
        if key not in self._users:
            paths = self.imports.importers(path, imported_as, only_takers=name == imported_as)
            paths = [each for each in paths if self._mentions(each, name)]
            self._users[key] = sorted(paths, key=lambda each: _distance(path.parts, each.parts))
        return iter(self._users[key])

    def _mentions(self, path: Path, name: str) -> bool:
        known = self._mentioned.setdefault(path, {})
        if name not in known:
            known[name] = next(word_endings(self.text(path), name), -1) >= 0
        return known[name]

    def users_by_level(self, path: Path, names: set[str]) -> Iterator[dict[Path, list[str]]]:
        """The files that use these top-level names, then those that use what they define, and so on.

        Each comes with the names that it takes.
        """
        newest, seen = {path: sorted(names)}, {path}
        for _ in range(limits.ENTRY_LEVELS):
            wider = {*newest[path], *self.definitions_mentioning(path, newest[path])}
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
            newest = {each: self.definitions_mentioning(each, users[each]) for each in nearest}

    def definitions_mentioning(self, path: Path, names: Iterable[str]) -> list[str]:
        """The top-level functions and classes whose text has one of the names, found without a parse."""
        if path not in self._definitions:
            self._definitions[path] = TopLevel(self.text(path))
        return self._definitions[path].mentioning(names)

    def trim(self, lines: int) -> set[Path]:
        """Bring the trees down to so many lines, the least lately used first. Never during a check.

        Returns the files whose nodes are gone.
        """
        for path in filter(self._modules.__contains__, self._resized):
            self._sizes[path] = self._modules[path].size
        self._resized.clear()
        excess = sum(self._sizes.values()) - lines
        if excess <= 0:
            return set()
        excess += lines // 20  # or each further file would have to make room
        modules = list(self._modules.values())
        # Most files are needed once. Those that are read for context are the project's common ground.
        plain = [each for each in modules[: -limits.CACHED_NEIGHBOURS] if not each.is_context]
        shared = [each for each in modules if each.is_context]
        steps = chain(
            zip(plain, repeat(self._drop)),
            zip((each for each in shared if not each.is_compact), repeat(Module.compact)),
            zip(shared, repeat(self._drop)),
        )
        gone = set()
        for module, shrink in steps:
            if excess <= 0:
                break
            gone.add(module.path)
            excess -= module.size
            shrink(module)
            excess += module.size
        self._resized |= gone
        return gone

    def _drop(self, module: Module) -> None:
        del self._modules[module.path]
        self._sizes.pop(module.path, None)
        vars(module).clear()  # its units refer back to it, and the tree should not wait for the collector
        module.size = 0

    def forget(self, path: Path) -> None:
        if path in self._modules:
            self._drop(self._modules[path])
        self._broken.discard(path)
        self._users.clear()
        self._mentioned.pop(path, None)
        methods = _METHOD.findall(self._texts.get(path, ""))
        self._text_size -= len(self._texts.pop(path, ""))
        if methods != _METHOD.findall(self.text(path)):
            self._methods = None
        for token, paths in self._with_token.items():
            paths.add(path) if token in self.text(path) else paths.discard(path)
        self._factories.pop(path, None)
        self._definitions.pop(path, None)
        for index in (self.imports, self.patches, self.training, self.given_losses, self.hooking):
            index.forget(path)

    def flag_factories(self, path: Path) -> list[str]:
        """The top-level functions that spell out an `inplace=True`."""
        if path not in self._factories:
            text = self.text(path)
            self._factories[path] = TopLevel(text).functions_with(_HAS_FLAG) if spells_a_flag(text) else []
        return self._factories[path]


def _distance(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    """How many folders up from one file the other is found."""
    return len(a) - next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), 0)


def spells_a_flag(text: str) -> bool:
    return ("inplace" in text or "LU" in text) and _HAS_FLAG.search(text) is not None
