"""The patch as users see it. difflib makes it, and unidiff reads it back for colours and counts."""

from __future__ import annotations

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from autograd_fix.cli import git
from autograd_fix.cli.console import display_path, paint, printable
from autograd_fix.fixing.diff import unified_diff
from autograd_fix.fixing.engine import FileChange

if TYPE_CHECKING:
    from unidiff.patch import PatchedFile


class Patch:
    def __init__(self, changes: Iterable[FileChange]) -> None:
        changes = list(changes)
        self._root = _root_for([each.path for each in changes])
        self._by_path = {
            each.path: unified_diff(self._name(each.path), each.before, each.after) for each in changes
        }

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root if path.is_relative_to(self._root) else path.anchor).as_posix()

    def directions(self) -> list[str]:
        return [] if self._root == Path.cwd() else [f"Apply the patch in {printable(str(self._root))}."]

    def plain(self) -> bytes:
        """Fit for `git apply`."""
        return b"".join(self._by_path.values())

    def coloured(self) -> str:
        lines = []
        for path, patch in self._by_path.items():
            lines += [
                paint(printable(side + self._name(path)), "bold", True) for side in ("--- a/", "+++ b/")
            ]
            for hunk in _read_back(patch):
                old, new = (
                    f"{hunk.source_start},{hunk.source_length}",
                    f"{hunk.target_start},{hunk.target_length}",
                )
                lines.append(paint(f"@@ -{old} +{new} @@", "cyan", True))
                for line in hunk:
                    text = printable(str(line).rstrip("\r\n").expandtabs())
                    lines.append(
                        paint(text, "plus" if line.is_added else "minus", line.is_added or line.is_removed)
                    )
        return "".join(line + "\n" for line in lines)

    def counts(self) -> list[str]:
        """A line for each file, with the lines that it gains and loses."""
        files = {printable(display_path(path)): _read_back(patch) for path, patch in self._by_path.items()}
        width = max(map(len, files), default=0)
        return [f"{name:{width}} | +{file.added} -{file.removed}" for name, file in files.items()]


def _root_for(paths: list[Path]) -> Path:
    """`git apply` takes no `..`, so a patch that leaves the working folder starts further up."""
    here = Path.cwd()
    for folder in (
        here,
        git.repository_of(here),
        git.repository_of(paths[0]) if paths else None,
        *here.parents,
    ):
        if folder and all(path.is_relative_to(folder) for path in paths):
            return folder
    return here


def _read_back(patch: bytes) -> PatchedFile:
    from unidiff.patch import PatchSet

    hunks = patch[patch.index(b"\n@@") + 1 :].decode(errors="replace")
    file: PatchedFile = PatchSet(io.StringIO("--- a/file\n+++ b/file\n" + hunks, newline="\n"))[0]
    return file
