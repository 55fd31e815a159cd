"""Which of the project's files import which. This picks the files to parse, so it is read from their text."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from pathlib import Path

from autograd_fix.source.project import Project

_IMPORT = re.compile(r"import\b[ \t]*(\((?:[^)#]|#.*)*\)|(?:[^\n\\#;]|\\\n)*)")
_IMPORT_HEAD = re.compile(r"(?:^|[;:])[ \t]*(?:from\b([. \t]*)([\w. \t]*))?$")
_SPACED_DOT = re.compile(r"\s*\.\s*")
_IMPORTED_NAME = re.compile(r"([\w.*]+)(?:\s+as\s+\w+)?")
_NEVER_THE_PROJECTS = frozenset({"torch", "numpy", "math", "typing", "functools", "os", "collections"})
_LIBRARIES = _NEVER_THE_PROJECTS | sys.stdlib_module_names
_COMMENT = re.compile("#.*")
_STAR = "all names"
"""As a name that is taken: all of them, as the importer's own."""


WHOLE = ("*", "")
"""As the names that are taken: the module itself, by `import module`."""
Import = tuple[int, str, tuple[str, ...]]
"""The number of leading dots, the module, and the names taken from it."""


class ImportGraph:
    def __init__(self, project: Project, text: Callable[[Path], str]) -> None:
        self.project, self._text = project, text
        self._located: dict[tuple[str, int, str], Path | None] = {}
        self._imports: dict[Path, list[Import]] = {}
        self._imported: dict[Path, set[Path]] = {}
        self._taken: dict[Path, dict[str, set[Path]]] = {}
        self._sources: dict[Path, tuple[set[Path], set[Path]]] = {}
        """For each file, its importers, and the packages that may hand its names on."""
        self._children: dict[tuple[Path, str], Path | None] = {}
        self._packages: dict[Path, Path | None] = {}
        self._importers_by_word: dict[str, list[tuple[Path, Import]]] | None = None

    def forget(self, path: Path) -> None:
        if self._imports.pop(path, None) != self.imports(path):
            self._imported.pop(path, None)
            self._importers_by_word = None
        if "_entries" in self.__dict__ and (path in self._entries) != self.project.has_module(path):
            del self._entries
            self.__dict__.pop("_stems", None)
            self._packages.clear()
            self._children, self._located, self._imported, self._importers_by_word = {}, {}, {}, None

    @cached_property
    def _entries(self) -> set[Path]:
        """Every module, and every folder that holds one."""
        entries = set(self.project.files())
        for path in self.project.files():
            while (path := path.parent) not in entries and path != self.project.root:
                entries.add(path)
        return entries

    def package_of(self, path: Path) -> Path | None:
        """The outermost package that the file is in."""
        if path not in self._packages:
            packages = (each for each in reversed(path.parents) if each / "__init__.py" in self._entries)
            self._packages[path] = next(packages, None)
        return self._packages[path]

    def child(self, folder: Path, name: str) -> Path | None:
        """The module, the package's `__init__.py` or the bare folder of that name."""
        if (folder, name) not in self._children:
            is_known = name in self._stems
            candidates = (
                (folder / name / "__init__.py", folder / f"{name}.py", folder / name) if is_known else ()
            )
            self._children[folder, name] = next((path for path in candidates if path in self._entries), None)
        return self._children[folder, name]

    @cached_property
    def _stems(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for path in self._entries:
            found.setdefault(path.name.removesuffix(".py"), []).append(path)
        return found

    def locate(self, importer: Path, level: int, name: str) -> Path | None:
        """What an import in that file refers to, if it is in the project."""
        if not level and name.partition(".")[0] not in self._stems:
            return None
        key = (os.path.dirname(importer), level, name)  # a new `Path` takes long to make and to hash
        if key not in self._located:
            found = (
                self._descend(folder, name) for folder in self._search_path(importer.parent, level, name)
            )
            self._located[key] = next(filter(None, found), None)
            if self._located[key] is None and not level and name.partition(".")[0] not in _LIBRARIES:
                self._located[key] = self._elsewhere(importer, name)
        return self._located[key]

    def _elsewhere(self, importer: Path, name: str) -> Path | None:
        """The nearest module of that name in a folder that `sys.path` or PYTHONPATH may have."""
        folders = [
            each.parent
            for each in self._stems[name.partition(".")[0]]
            if each.parent / "__init__.py" not in self._entries
            or "sys.path" in "".join(self._text(importer).split())
        ]
        folders.sort(key=lambda each: (-len(os.path.commonpath([each, importer])), each))
        found = (self._descend(folder, name) for folder in folders)
        return next((each for each in found if each is not None and each.suffix == ".py"), None)

    def is_source(self, path: Path) -> bool:
        return path.suffix in (".py", ".pyw", ".ipynb") or path in self.project.scripts()

    def _search_path(self, folder: Path, level: int, name: str) -> list[Path]:
        if level:
            return [folder, *folder.parents][level - 1 : level]
        if name.partition(".")[0] in _NEVER_THE_PROJECTS:
            return []
        root = self.project.root
        folders = [each for each in (folder, *folder.parents) if each.is_relative_to(root)]
        # A module inside a package sees its neighbours only if it is run as a script.
        return [*sorted(folders, key=lambda each: each / "__init__.py" in self._entries), root / "src"]

    def _descend(self, folder: Path, name: str) -> Path | None:
        if not name:
            return folder / "__init__.py" if folder / "__init__.py" in self._entries else folder
        found = None
        for part in name.split("."):
            found = self.child(folder, part)
            if found is None:
                return None
            folder = package_folder(found)
        return found

    def imports(self, path: Path) -> list[Import]:
        """A file's imports, found in its text so that it need not be parsed."""
        if path not in self._imports:
            text = self._text(path).replace("\\\n", " ")
            found: list[Import] = []
            for match in _IMPORT.finditer(text):
                head = _IMPORT_HEAD.search(text[text.rfind("\n", 0, match.start()) + 1 : match.start()])
                if head is None:
                    continue
                names = tuple(_IMPORTED_NAME.findall(_SPACED_DOT.sub(".", _COMMENT.sub("", match[1]))))
                if head[1] is None:
                    found += [(0, name, WHOLE) for name in names]
                else:
                    found.append((head[1].count("."), "".join(head[2].split()), names))
            self._imports[path] = found
        return self._imports[path]

    def imported(self, path: Path) -> set[Path]:
        """The project's files that this one imports."""
        if path not in self._imported:
            found = set()
            for level, module, names in self.imports(path):
                if (target := self.locate(path, level, module)) is not None:
                    found.add(target)
                    if target.suffix != ".py" or target.name == "__init__.py":
                        found.update(filter(None, (self.child(package_folder(target), n) for n in names)))
            self._imported[path] = {each for each in found if each.suffix == ".py"}
        return self._imported[path]

    def importers(self, path: Path, name: str = "", only_takers: bool = False) -> list[Path]:
        """The files that import this one, or that may get `name` from it through a package.

        `only_takers` leaves out those that take only other names.
        """
        takers = self._takers(path)
        if path not in self._sources:
            direct = {each for files in takers.values() for each in files}
            packages = {each for each in direct if each.name == "__init__.py"}
            packages.update(folder / "__init__.py" for folder in path.parents)
            self._sources[path] = direct, packages & self._entries
        direct, packages = self._sources[path]
        found = {*takers.get(name, ()), *takers.get("*", ())} if only_takers else set(direct)
        # Any file that takes the name, or all names, hands it on to its own importers.
        sources = [*packages, *takers.get(name, ()), *self._star_importers(path)] if name else []
        seen = {path, *sources}
        for source in sources:
            takers = self._takers(source)
            found.update(takers.get(name, ()), takers.get("*", ()))
            new = {*takers.get(name, ()), *self._star_importers(source)} - seen
            seen |= new
            sources += new
        return sorted(found - {path}, key=str)

    def _star_importers(self, path: Path) -> set[Path]:
        return self._takers(path).get(_STAR, set())

    def _takers(self, path: Path) -> dict[str, set[Path]]:
        """The files that import from this one, by the name that they take. "*" is the whole module."""
        if self._importers_by_word is None:
            self._importers_by_word, self._taken, self._sources = {}, {}, {}
            for each in self.project.sources():
                for statement in self.imports(each):
                    for word in _words(each, statement):
                        self._importers_by_word.setdefault(word, []).append((each, statement))
        if path not in self._taken:
            found = self._taken[path] = {}
            own = package_folder(path).name
            for each, (level, module, names) in self._importers_by_word.get(own, ()):
                target = self.locate(each, level, module)
                is_whole = own in names and target and self.child(package_folder(target), own) == path
                is_whole = is_whole or (
                    names == WHOLE and self.locate(each, level, module.partition(".")[0]) == path
                )
                for name in names if target == path else ("*",) if is_whole else ():
                    found.setdefault(name, set()).add(each)
                if target == path and names == ("*",):
                    found.setdefault(_STAR, set()).add(each)
        return self._taken[path]


@lru_cache(maxsize=4096)
def package_folder(path: Path) -> Path:
    """The folder in which the submodules of a module would be."""
    return path.parent if path.name == "__init__.py" else path.with_suffix("") if path.suffix else path


def _words(importer: Path, statement: Import) -> set[str]:
    """The names of the files and folders that it may refer to."""
    level, module, names = statement
    return {*(module.split(".") if module else importer.parts[-level - 1 : -level]), *names}
