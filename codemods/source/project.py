"""The files that are read for context around the ones being checked."""

from __future__ import annotations

import contextlib
import heapq
import io
import os
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from autograd_fix.source.document import Contents, Document

MAX_FILES = 50_000
_MAX_ENTRIES_AMONG_DATA = 100_000
CACHED_BYTES = 32 * 1024 * 1024
_SHEBANG_BYTES = 200
_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_FOREIGN_FOLDERS = frozenset({*_INSTALL_FOLDERS, "__pycache__", "__pypackages__", "node_modules"})
_ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})


def is_skipped_folder(name: str) -> bool:
    return name.startswith(".") or name in _FOREIGN_FOLDERS


def list_folder(folder: str) -> tuple[list[str], list[str]]:
    """The names of a folder's own subfolders and of its files. A virtual environment has none."""
    folders, files = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name in _ENVIRONMENT_MARKERS:
                return [], []
            if not entry.is_dir(follow_symlinks=False):
                files.append(entry.name)
            elif not is_skipped_folder(entry.name):
                folders.append(entry.name)
    return folders, files


class Scope(NamedTuple):
    """Which project a file belongs to."""

    root: Path
    package: Path | None = None
    """Among installed packages, the one that is the project."""

    @classmethod
    def alone(cls, path: Path) -> Scope:
        """For source that has no place on disk, and so no context."""
        return cls(path.parent, path)


def find_scope(folder: Path, named_folder: Path | None = None) -> Scope:
    """The project of the files in `folder`, which may have been found by searching `named_folder`."""
    too_wide = (Path(folder.anchor), Path(os.path.realpath(os.path.expanduser("~"))))
    ancestors: list[Path] = []
    marked: list[Path] = []
    for ancestor in (folder, *folder.parents):
        if ancestor.name in _INSTALL_FOLDERS:
            return Scope(ancestor, ancestors[-1] if ancestors else ancestor)
        ancestors.append(ancestor)
        if ancestor not in too_wide and any(os.path.exists(ancestor / marker) for marker in _MARKERS):
            # A marker inside a package, such as a module called setup.py, must not hide the package's name.
            marked.append(_above_packages(ancestor) if _is_package(ancestor.parent) else ancestor)
            if os.path.isdir(ancestor / ".git"):
                return Scope(marked[-1])
        if is_skipped_folder(ancestor.name):
            break  # a search from further up would not come in here
    # A package with a setup.py of its own may be vendored, and have callers in the folders above it.
    candidates = [
        *marked,
        _above_packages(folder),
        named_folder,
        None if Path.cwd() in too_wide else Path.cwd(),
    ]
    return Scope(next((each for each in reversed(ancestors) if each in candidates), ancestors[-1]))


def is_packaged(folder: Path) -> bool:
    """Whether the packages in this folder are installed, or are built for installing."""
    for place in (folder, folder.parent) if folder.name in ("src", "python", "lib") else (folder,):
        for name, tables in (
            ("pyproject.toml", ("[project]", "[tool.poetry]")),
            ("setup.cfg", ("[metadata]",)),
        ):
            with contextlib.suppress(OSError):
                lines = (place / name).read_text(errors="replace").splitlines()
                if any(line.strip() in tables for line in lines):
                    return True
        if os.path.isfile(place / "setup.py"):
            return True
    return folder.name in _INSTALL_FOLDERS


def _is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")


def _above_packages(folder: Path) -> Path:
    return next((each for each in (folder, *folder.parents) if not _is_package(each)), folder)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def _is_python_script(folder: str, name: str) -> bool:
    path = os.path.join(folder, name)
    try:
        with open(path, "rb") if os.path.isfile(path) else io.BytesIO() as file:
            first = file.readline(_SHEBANG_BYTES)
    except OSError:
        return False
    return first.startswith(b"#!") and b"python" in first


class _Listing(NamedTuple):
    modules: list[Path]
    scripts: list[Path]


class Project:
    def __init__(self, root: Path, package: Path | None = None, room: int = CACHED_BYTES) -> None:
        """`room`: how many bytes of the files that it has read stay in memory."""
        self._room = room
        self.root = root
        self.package = package
        self._listing: _Listing | None = None
        self._overlays: dict[Path, Contents] = {}
        self._stamps: dict[Path, tuple[int, int] | None] = {}
        self._cache: OrderedDict[Path, Document] = OrderedDict()
        self._cached_bytes = 0

    def files(self) -> Sequence[Path]:
        """The project's modules, sorted."""
        return self._listed().modules

    def has_module(self, path: Path) -> bool:
        files = self.files()
        index = bisect_left(files, path.parts, key=lambda each: each.parts)
        return index < len(files) and files[index] == path

    def scripts(self) -> Sequence[Path]:
        """Its other Python, which nothing can import: notebooks, and scripts with no suffix."""
        return self._listed().scripts

    def sources(self) -> Sequence[Path]:
        return [*self.files(), *self.scripts()]

    def undecoded(self, path: Path) -> str:
        """The words of a file that is no valid source, to search for a name in."""
        try:
            return path.read_bytes().decode(errors="replace").replace("\0", "") if path.is_file() else ""
        except OSError:
            return ""

    def document(self, path: Path) -> Document:
        """The file as it is now. Nothing is parsed."""
        if path in self._cache:
            self._cache.move_to_end(path)
        elif path in self._overlays:
            self._remember(Document.from_bytes(path, *self._overlays[path]))
        else:
            self._stamps.setdefault(path, _stamp(path))
            self._remember(Document.read(path))
        return self._cache[path]

    def replace(self, path: Path, contents: Contents | None) -> None:
        """Set a file's overlay, or with None go back to what is on disk."""
        if (path in self._overlays) != (contents is not None) and not os.path.exists(path):
            self._listing = None
        if contents is None:
            self._overlays.pop(path, None)
        else:
            self._overlays[path] = contents
        self._stamps.pop(path, None)
        if path in self._cache:
            self._cached_bytes -= len(self._cache.pop(path).data)

    def changed_on_disk(self) -> list[Path]:
        """The files that are no longer what was read."""
        return [path for path, stamp in self._stamps.items() if _stamp(path) != stamp]

    def has_other_files(self) -> bool:
        """Whether files came or went since they were listed."""
        before, self._listing = self._listing, None
        return before is not None and before != self._listed()

    def _remember(self, document: Document) -> None:
        self._cache[document.path] = document
        self._cached_bytes += len(document.data)
        while self._cached_bytes > self._room and len(self._cache) > 1:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1].data)

    def _listed(self) -> _Listing:
        if self._listing is None:
            unsaved = (path for path in self._overlays if not os.path.exists(path))
            found = self._search() | {str(path) for path in unsaved if path.is_relative_to(self.root)}
            names = sorted(found, key=lambda name: name.split(os.sep))
            modules = [Path(name) for name in names if name.endswith(".py")]
            self._listing = _Listing(modules, [Path(name) for name in names if not name.endswith(".py")])
        return self._listing

    def _search(self) -> set[str]:
        """Folders near code come first, so that a data set of a million files cannot hide or delay it."""
        found: set[str] = set()
        pending = [(0, str(self.package or self.root))]
        entries = 0
        while pending and len(found) < MAX_FILES:
            levels_without_code, folder = heapq.heappop(pending)
            if levels_without_code > 1 and entries > _MAX_ENTRIES_AMONG_DATA:
                break
            try:
                folders, files = list_folder(folder)
            except OSError:
                continue
            entries += len(folders) + len(files)
            sources = [name for name in files if name.endswith((".py", ".pyw", ".ipynb")) and name[0] != "."]
            if levels_without_code <= 1:
                sources += [name for name in files if "." not in name and _is_python_script(folder, name)]
            found.update(os.path.join(folder, name) for name in sources)
            if self.package != self.root:
                for name in folders:
                    heapq.heappush(
                        pending, (0 if sources else levels_without_code + 1, os.path.join(folder, name))
                    )
        return found
