"""A copy of the project at the same place in a folder that mirrors the file system, for `--verify`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from autograd_fix.trace import boot
from autograd_fix.trace.frames import is_installed
from autograd_fix.trace.program import Program

MAX_BYTES = 2 * 2**30
MAX_FILES = 100_000
_NOT_COPIED = frozenset({".git", ".hg", ".svn", "__pycache__", "node_modules", ".mypy_cache", ".tox"})


class TooLarge(Exception):
    pass


def mirrored(folder: Path, path: Path) -> Path:
    return Path(boot.mirrored(str(folder), str(path)))


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def _walk(root: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, folders, files in os.walk(root):
        folders[:] = [n for n in folders if n not in _NOT_COPIED and not _is_environment(Path(parent, n))]
        for name in folders + files:
            yield Path(parent, name), os.lstat(Path(parent, name))


def _link_neighbours(folder: Path, copy: Path) -> None:
    """So that a path such as `../data` leads to the same place from the copy."""
    with contextlib.suppress(PermissionError), os.scandir(folder) as entries:
        for entry in islice(entries, MAX_FILES):
            if not (link := mirrored(copy, Path(entry.path))).exists():
                link.symlink_to(entry.path)


class Project:
    """The working folder and the script's, which a second run must not write to."""

    def __init__(self, program: Program) -> None:
        """Raises `TooLarge` as soon as the listing passes a limit."""
        self._program = program
        self._cwd = Path.cwd().resolve()
        folders = {self._cwd, *(script.parent for script in program.scripts if not is_installed(script))}
        self._roots = [
            f for f in folders if not any(f != other and f.is_relative_to(other) for other in folders)
        ]
        self._entries: list[tuple[Path, int]] = []
        size = 0
        for root in self._roots:
            for path, status in _walk(root):
                self._entries.append((path, status.st_mode))
                size += status.st_size
                if size > MAX_BYTES or len(self._entries) > MAX_FILES:
                    raise TooLarge(
                        f"{root} is too large to copy: the limit is {MAX_BYTES >> 30} GiB and {MAX_FILES:,} "
                        "files. Keep data and checkpoints elsewhere, or behind a symbolic link"
                    )

    def _moved(self, path: Path, copy: Path) -> Path:
        real = path.resolve()
        return mirrored(copy, real) if any(real.is_relative_to(root) for root in self._roots) else real

    def copy_to(self, copy: Path, patch: Mapping[Path, bytes]) -> tuple[Program, Path]:
        """Return the program and its working folder in the copy."""
        for root in self._roots:
            mirrored(copy, root).mkdir(parents=True)
        for folder in {parent for root in self._roots for parent in root.parents}:
            _link_neighbours(folder, copy)
        for path, mode in self._entries:
            target = mirrored(copy, path)
            if stat.S_ISLNK(mode):
                target.symlink_to(self._moved(path, copy))
            elif stat.S_ISDIR(mode):
                target.mkdir()
            elif stat.S_ISREG(mode):
                target.write_bytes(patch[path]) if path in patch else shutil.copyfile(path, target)
                target.chmod(stat.S_IMODE(mode))

        def moved(word: str) -> str:
            option, equals, value = word.rpartition("=")
            return f"{option}{equals}{self._moved(Path(value), copy)}" if os.path.isabs(value) else word

        program = self._program
        is_named = program.is_module or program.is_command
        script = program.target if is_named else str(self._moved(Path(program.target), copy))
        arguments = tuple(map(moved, program.arguments))
        return dataclasses.replace(program, target=script, arguments=arguments), mirrored(copy, self._cwd)
