"""`--since`: the findings whose line or evidence has changed since a commit."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from autograd_fix.cli import git
from autograd_fix.cli.console import UsageError, display_path
from autograd_fix.findings import Finding, Note
from autograd_fix.fixing.diff import differing_lines
from autograd_fix.fixing.workspace import Inspection, Workspace
from autograd_fix.source.document import Document, SourceError


def _ask(root: Path, *words: str) -> bytes:
    try:
        return git.ask(root, *words)
    except git.GitError as error:
        raise UsageError(f"--since: git failed in {root}: {error}") from None


def _commit_named(root: Path, ref: str) -> str:
    _ask(root, "rev-parse", "--git-dir")  # so that a refusal of the repository is not taken for a wrong name
    name = ref.removesuffix("...") + "^{commit}"
    found = git.output(root, "rev-parse", "--verify", "--end-of-options", name)
    if found and ref.endswith("..."):
        found = git.output(root, "merge-base", found.decode().strip(), "HEAD")
    if not found:
        raise UsageError(f"--since: git finds no commit {ref!r} in {root}")
    return found.decode().strip()


class _Commit:
    def __init__(self, root: Path, commit: str) -> None:
        self._root = root
        entries = (each.split("\t", 1) for each in git.split(_ask(root, "ls-tree", "-rz", commit)))
        self._objects = {name: details.split()[2] for details, name in entries}
        renames = git.split(_ask(root, "diff", "-z", "--name-status", "-M", "--diff-filter=R", commit, "--"))
        self._old_names = dict(zip(renames[2::3], renames[1::3], strict=True))
        self._submodules: dict[Path, _Commit] = {}

    def _object(self, path: Path) -> str | None:
        name = path.relative_to(self._root).as_posix()
        return self._objects.get(self._old_names.get(name, name))

    def text_of(self, path: Path) -> str:
        """Empty for a file that it lacks. A submodule's file is read at the commit that this one records."""
        folders = (each for each in path.parents if each != self._root and each.is_relative_to(self._root))
        for folder in (each for each in folders if os.path.exists(each / ".git")):
            if commit := self._object(folder):
                if folder not in self._submodules:
                    self._submodules[folder] = _Commit(folder, commit)
                return self._submodules[folder].text_of(path)
        if (blob := self._object(path)) is None:
            return ""
        try:
            return Document.from_bytes(path, _ask(self._root, "cat-file", "blob", blob)).text
        except SourceError:
            return ""


class Since:
    def __init__(self, ref: str, named: Iterable[Path], workspace: Workspace) -> None:
        self._workspace = workspace
        self._commits: dict[Path, _Commit] = {}
        self._changed: dict[Path, tuple[bytes, set[int]]] = {}
        for path in (Path(os.path.realpath(each)) for each in named):
            root = git.repository_of(path)
            if root is None:
                raise UsageError(f"--since: {display_path(path)} is not in a git repository")
            if root not in self._commits:
                self._commits[root] = _Commit(root, _commit_named(root, ref))

    def narrow(self, inspection: Inspection) -> Inspection:
        documents: dict[Path, Document] = {}

        def has_changed(path: Path, cell: int | None, first: int, last: int) -> bool:
            if path not in documents:
                documents[path] = self._workspace.document(path)
            document = documents[path]
            lines = range(document.text_line(first, cell), document.text_line(last, cell) + 1)
            return not self._changed_lines(document).isdisjoint(lines)

        def is_wanted(each: Finding | Note) -> bool:
            evidence = each.related if isinstance(each, Finding) else ()
            return has_changed(each.path, each.cell, each.span.line, each.span.end_line) or any(
                has_changed(at.path, at.cell, at.line, at.line) for at in evidence
            )

        return inspection.narrowed(is_wanted)

    def _changed_lines(self, document: Document) -> set[int]:
        path = document.path
        if path not in self._changed or self._changed[path][0] != document.data:
            root = max((each for each in self._commits if path.is_relative_to(each)), default=None)
            old = document.text if root is None else self._commits[root].text_of(path)
            regions = differing_lines(document.text.encode().splitlines(), old.encode().splitlines())
            self._changed[path] = (
                document.data,
                {n + 1 for start, stop, _ in regions for n in range(start, stop)},
            )
        return self._changed[path][1]
