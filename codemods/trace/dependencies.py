"""The ways on from a fault inside an installed package, whose files are never edited."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autograd_fix.findings import Edit
from autograd_fix.fixing.diff import unified_diff
from autograd_fix.fixing.engine import FileChange
from autograd_fix.fixing.workspace import Basis, Target, Workspace
from autograd_fix.source.errors import SourceError
from autograd_fix.source.project import Scope
from autograd_fix.trace.faults import Fault
from autograd_fix.trace.frames import is_installed
from autograd_fix.trace.packages import Package, package_of


@dataclass(frozen=True)
class Dependency:
    package: Package | None
    """None if nothing says which distribution the files belong to."""
    patch: bytes
    """To send upstream. Its paths start at the folder that the package was installed into."""
    models: tuple[str, ...]
    """The user's names for the models with a fault that `out_of_place` may cure."""
    can_keep_going: bool
    """False if torch refuses a write on the spot."""


@functools.lru_cache(maxsize=1)
def dependencies(faults: tuple[Fault, ...]) -> list[Dependency]:
    return list(_dependencies(faults))


def _dependencies(faults: Sequence[Fault]) -> Iterator[Dependency]:
    by_package: dict[tuple[Package | None, Path], list[Fault]] = {}
    for fault in faults:
        path = fault.in_library.write.path
        if not fault.rule.is_of_training and path.is_file() and is_installed(path):
            package = package_of(path)
            by_package.setdefault((package, package.root if package else _root_of(path)), []).append(fault)
    for (package, root), found in by_package.items():
        changes = _changes(found, root)
        patch = b"".join(
            unified_diff(each.path.relative_to(root).as_posix(), each.before, each.after) for each in changes
        )
        models = dict.fromkeys(fault.model for fault in found)
        yield Dependency(package, patch, tuple(filter(None, models)), all(fault.backward for fault in found))


def _root_of(path: Path) -> Path:
    return next(folder for folder in path.parents if not (folder / "__init__.py").exists())


def _changes(faults: list[Fault], root: Path) -> list[FileChange]:
    targets = []
    for path in dict.fromkeys(fault.in_library.write.path for fault in faults):
        traced = dict.fromkeys(fault.in_library for fault in faults if fault.in_library.write.path == path)
        top = root / path.relative_to(root).parts[0]
        targets.append(Target(path, Scope(root, top if top.is_dir() else root), traced=tuple(traced)))
    workspace, edits = Workspace(), dict[Edit, None]()
    for offered in map(workspace.alternatives, targets):
        # The plainest fix, even with no proof: the package's maintainers judge it.
        for _, options in () if isinstance(offered, SourceError) else offered:
            own = (each for _, each in options if all(is_installed(edit.path) for edit in each))
            edits |= dict.fromkeys(next(own, ()))
    changes = []
    for path in sorted({edit.path for edit in edits if edit.path.is_relative_to(root)}):
        bases = {Basis.of(workspace.document(path))}
        edited = workspace.edit(path, [each for each in edits if each.path == path], bases)
        if not isinstance(edited, SourceError):
            changes.append(FileChange(path, edited.before.data, edited.after.data, 1))
    return changes
