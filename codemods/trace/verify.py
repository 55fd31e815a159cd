"""Prove a patch: run it on a copy, against the original under autograd that copies what it saves."""

from __future__ import annotations

import dataclasses
import math
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from autograd_fix.trace import boot, launch
from autograd_fix.trace.faults import by_write
from autograd_fix.trace.frames import is_installed
from autograd_fix.trace.journal import Plan
from autograd_fix.trace.launch import Outcome, Program, Signals

MAX_BYTES = 2 * 2**30
MAX_FILES = 100_000
RELATIVE_TOLERANCE = 1e-4
_NOT_COPIED = frozenset({".git", ".hg", ".svn", "__pycache__", "node_modules", ".mypy_cache", ".tox"})

Sketch = dict[str, Any]


@dataclass(frozen=True)
class Verdict:
    result: Literal["verified", "runs, with no reference", "not verified"]
    reason: str


class TooLarge(Exception):
    pass


def _mirrored(folder: Path, path: Path) -> Path:
    return Path(boot.mirrored(str(folder), str(path)))


def _is_environment(folder: Path) -> bool:
    return os.path.exists(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def _walk(root: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, folders, files in os.walk(root):
        folders[:] = [n for n in folders if n not in _NOT_COPIED and not _is_environment(Path(parent, n))]
        for name in folders + files:
            yield Path(parent, name), os.lstat(Path(parent, name))


class Project:
    """The working folder and the script's, which a second run must not write to."""

    def __init__(self, program: Program) -> None:
        """Raises `TooLarge` as soon as the listing passes a limit."""
        self._program = program
        self._cwd = Path.cwd().resolve()
        script = Path(program.target).resolve()
        folders = {self._cwd} if program.is_module or is_installed(script) else {self._cwd, script.parent}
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
        return _mirrored(copy, real) if any(real.is_relative_to(root) for root in self._roots) else real

    def copy_to(self, copy: Path, patch: Mapping[Path, bytes]) -> tuple[Program, Path]:
        """Return the program and its working folder in the copy."""
        for root in self._roots:
            _mirrored(copy, root).mkdir(parents=True)
        for path, mode in self._entries:
            target = _mirrored(copy, path)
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
        script = program.target if program.is_module else str(self._moved(Path(program.target), copy))
        arguments = tuple(map(moved, program.arguments))
        return dataclasses.replace(program, target=script, arguments=arguments), _mirrored(copy, self._cwd)


class Verifier:
    def __init__(self, program: Program, steps: int | None, signals: Signals) -> None:
        """Make this before the traced run, which moves the position of standard input."""
        self._program, self._steps, self._signals = program, steps, signals
        Project(program)  # refuse now, rather than after a long run
        try:
            self._input_start: int | None = os.lseek(0, 0, os.SEEK_CUR)
        except OSError:  # a pipe or a terminal cannot be read again
            self._input_start = None

    def verify(self, patch: Mapping[Path, bytes]) -> Verdict:
        patch = {path.resolve(): content for path, content in patch.items()}
        try:
            with self._signals.held():
                return self._judge(patch, Project(self._program))
        except (TooLarge, OSError) as error:
            return Verdict("not verified", f"the project could not be copied: {error}")

    def _judge(self, patch: Mapping[Path, bytes], project: Project) -> Verdict:
        if self._signals.received:
            return Verdict("not verified", "interrupted")
        patched, last_words = self._run(project, patch, copy_saved=False)
        if patched.interrupted:
            return Verdict("not verified", "interrupted")
        if faults := by_write(patched.record.faults):
            where = faults[0][0].write
            return Verdict(
                "not verified", f"the patched program has a fault at {where.path.name}:{where.line}"
            )
        if patched.failed:
            return Verdict("not verified", f"the patched program fails: {last_words}")
        reference, last_words = self._run(project, {}, copy_saved=True)
        if reference.interrupted:
            return Verdict("not verified", "interrupted")
        if reference.failed:
            reason = f"the original fails even when autograd copies what it saves: {last_words}"
            return Verdict("runs, with no reference", reason)
        return compare(patched.record.gradients, reference.record.gradients)

    def _run(self, project: Project, patch: Mapping[Path, bytes], *, copy_saved: bool) -> tuple[Outcome, str]:
        plan = Plan(self._steps, record_gradients=True, copy_saved=copy_saved)
        with tempfile.TemporaryDirectory(prefix="autograd-fix-", ignore_cleanup_errors=True) as name:
            journal, log = Path(name, "journal"), Path(name, "log")
            journal.mkdir()
            program, cwd = project.copy_to(Path(name, "copy"), patch)
            for path, content in patch.items():
                target = _mirrored(journal / boot.PATCHED, path)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
            if self._input_start is not None:
                os.lseek(0, self._input_start, os.SEEK_SET)
            with log.open("wb") as errors:
                outcome = launch.run(
                    program,
                    plan,
                    journal,
                    self._signals,
                    cwd=cwd,
                    environment={"PYTHONHASHSEED": "0", "PWD": str(cwd)},
                    stdin=subprocess.DEVNULL if self._input_start is None else None,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                )
            lines = log.read_bytes()[-4000:].decode(errors="replace").strip().splitlines()
            return outcome, lines[-1] if lines else f"exit status {outcome.status}"


def compare(
    patched: Mapping[str, list[list[Sketch]]], reference: Mapping[str, list[list[Sketch]]]
) -> Verdict:
    """Both map each process to the gradients of each of its backward passes."""
    counts = [{name: len(passes) for name, passes in run.items()} for run in (patched, reference)]
    if counts[0] != counts[1]:
        ours, theirs = (sum(each.values()) for each in counts)
        return Verdict("not verified", f"backward passes: {ours} when patched, {theirs} in the reference")
    for name, passes in patched.items():
        for number, (mine, wanted) in enumerate(zip(passes, reference[name], strict=True), 1):
            if not _agree(mine, wanted):
                return Verdict(
                    "not verified", f"the gradients of backward {number} differ from the reference"
                )
    compared = [len(gradients) for passes in patched.values() for gradients in passes]
    if not sum(compared):
        return Verdict("not verified", "the program computed no gradient")
    passes_text = f"{len(compared)} backward pass{'es' if len(compared) > 1 else ''}"
    return Verdict(
        "verified", f"in {passes_text}, every gradient equals that of autograd copying what it saves"
    )


def _agree(mine: Sequence[Sketch], wanted: Sequence[Sketch]) -> bool:
    """In any order, since a patch changes the shape of the graph."""
    # A gradient that is zero but for rounding, as of a bias before a norm, has no scale of its own.
    largest = max((math.hypot(*sketch["sums"]) for sketch in wanted), default=0.0)
    unmatched = list(wanted)
    for sketch in mine:
        tolerance = max(RELATIVE_TOLERANCE, 2 * sketch["epsilon"]) * math.hypot(*sketch["sums"])
        tolerance += min(sketch["epsilon"], 1e-7) * largest
        alike = (other for other in unmatched if other["kind"] == sketch["kind"])
        match = next((o for o in alike if math.dist(o["sums"], sketch["sums"]) <= tolerance), None)
        if match is None:
            return False
        unmatched.remove(match)
    return not unmatched
