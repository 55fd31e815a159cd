"""Which files git ignores, folder by folder as git decides it.

Asking git itself would need a repository, and `pathspec` lets a pattern match through a parent folder.
"""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from autograd_fix.cli import git

_PIECE = re.compile(r"(?:^|(?<=/))\*\*+(?:/|$)|\*|\?|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\\.|.", re.DOTALL)
_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "xdigit": "0-9a-fA-F",
    "space": r"\s",
    "blank": r" \t",
    "punct": r"!-/:-@\[-`{-~",
}


class _Pattern(NamedTuple):
    folder: Path
    regex: re.Pattern[str]
    keeps: bool
    only_folders: bool


@dataclass(frozen=True)
class Ignored:
    """What holds in one folder."""

    patterns: tuple[_Pattern, ...] = ()
    repository: Path | None = None
    is_all: bool = False
    """The folder itself is ignored, and only searched for the files that are tracked all the same."""

    @classmethod
    def above(cls, top: Path) -> Ignored:
        """Nothing, if it would ignore the very folder that was asked for."""
        root, found = git.repository_of(top), cls()
        for folder in reversed([each for each in top.parents if root and each.is_relative_to(root)]):
            found = found.inside(folder)
        return cls() if found.is_all or found._matches(top, True) else found

    def inside(self, folder: Path) -> Ignored:
        own = _read(folder / ".gitignore", folder)
        if os.path.exists(folder / ".git"):
            return Ignored((*_of_repository(folder), *own), folder)
        return Ignored((*self.patterns, *own), self.repository, self.is_all or self._matches(folder, True))

    def covers(self, path: Path, *, is_folder: bool) -> bool:
        if not (self.is_all or self._matches(path, is_folder)):
            return False
        return self.repository is None or path not in _tracked_though_ignored(self.repository)

    def _matches(self, path: Path, is_folder: bool) -> bool:
        for folder, regex, keeps, only_folders in reversed(self.patterns):
            if (is_folder or not only_folders) and regex.fullmatch(
                path.as_posix(), len(folder.as_posix().rstrip("/")) + 1
            ):
                return not keeps
        return False


@functools.cache
def _tracked_though_ignored(root: Path) -> frozenset[Path]:
    """With the folders that lead to them."""
    files = [
        root / name for name in git.names(root, "ls-files", "--cached", "--ignored", "--exclude-standard")
    ]
    return frozenset(path for file in files for path in (file, *file.parents))


def _of_repository(root: Path) -> list[_Pattern]:
    configured = os.fsdecode(git.output(root, "config", "--path", "core.excludesFile") or b"").strip()
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git/ignore")
    own = (
        os.fsdecode(git.output(root, "rev-parse", "--git-path", "info/exclude") or b"").strip()
        if os.path.isfile(root / ".git")
        else ""
    )
    return [
        *_read(root / configured if configured else usual, root),
        *_read(root / (own or ".git/info/exclude"), root),
    ]


def _read(file: Path, folder: Path) -> list[_Pattern]:
    try:
        text = file.read_bytes().decode("utf-8-sig", "surrogateescape")
    except OSError:
        return []
    lines = (re.sub(r"(?<!\\) +$", "", line.removesuffix("\r")) for line in text.split("\n"))
    patterns = (_pattern(line, folder) for line in lines if line and not line.startswith("#"))
    return [each for each in patterns if each]


def _pattern(line: str, folder: Path) -> _Pattern | None:
    """None for a line that git cannot read, and passes over."""
    glob = line.removeprefix("!").removesuffix("/")
    pieces = _PIECE.findall(glob.removeprefix("/"))
    if "[" in pieces or "\\" in pieces:
        return None
    try:
        regex = re.compile(("" if "/" in glob else "(?:.*/)?") + "".join(map(_translated, pieces)), re.DOTALL)
    except re.error:
        return None
    return _Pattern(folder, regex, line.startswith("!"), line.endswith("/"))


def _translated(piece: str) -> str:
    if piece.startswith("*"):
        return "(?:.*/)?" if piece.endswith("/") else "[^/]*" if piece == "*" else ".+"
    if piece.startswith("["):
        is_negated = piece[1] in "!^"
        members = re.sub(
            r"\[:(\w+):\]|\\(.)|([^-])",
            lambda match: _CLASSES.get(match[1], "") if match[1] else re.escape(match[2] or match[3]),
            piece[1 + is_negated : -1],
        )
        return f"(?!/)[{'^' * is_negated}{members}]"
    return "[^/]" if piece == "?" else re.escape(piece[-1])
