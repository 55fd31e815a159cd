"""Write a fixed file so that, whatever happens, it is either the old one or the new one."""

from __future__ import annotations

import contextlib
import os
import signal
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from autograd_fix.fixing.engine import Engine, FileChange
from autograd_fix.source.errors import SourceError


def write_changes(engine: Engine, changes: Iterable[FileChange]) -> list[FileChange]:
    """Return the changes that were written. The others become problems in the engine's report."""
    written: dict[Path, FileChange] = {}
    abandoned: set[Path] = set()
    for change in changes:
        if change.path in abandoned:
            continue
        try:
            write_file(change.path, change.before, change.after)
            written[change.path] = change
        except SourceError as problem:
            abandoned |= engine.abandon(problem)
            for path in abandoned & written.keys():
                _restore(written.pop(path), engine)
    return list(written.values())


def write_together(changes: Sequence[FileChange]) -> None:
    """Write all of them, or raise and leave all as they were."""
    with _uninterrupted(), contextlib.ExitStack() as undo:
        for change in changes:
            write_file(change.path, change.before, change.after)
            undo.callback(write_file, change.path, change.after, change.before)
        undo.pop_all()


def _restore(change: FileChange, engine: Engine) -> None:
    """Undo the half of a fix whose other half could not be written."""
    try:
        write_file(change.path, change.after, change.before)
    except SourceError as problem:
        engine.abandon(SourceError(change.path, f"holds only a part of a fix, as it {problem.cause}"))


def write_file(path: Path, before: bytes, after: bytes) -> None:
    """Replace `before` by `after`, through symbolic links, keeping the mode and the owner."""
    real = Path(os.path.realpath(path))
    try:
        status = real.stat()
        # Root may write anything, but a file without write bits is meant to stay as it is.
        if not status.st_mode & 0o222 or not os.access(real, os.W_OK):
            raise SourceError(path, "cannot be written: it is read-only")
        with _uninterrupted():
            if status.st_nlink > 1:
                _overwrite(real, before, after)
            else:
                _replace(real, before, after, status)
    except OSError as error:
        raise SourceError(path, f"cannot be written: {error.strerror or error}") from None


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C, `kill` and a closed terminal take effect after the block."""
    received: list[int] = []
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {}
    with contextlib.suppress(ValueError):  # only the main thread has handlers
        for number in numbers:
            handlers[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received:
            signal.raise_signal(number)


def _ensure_unchanged(path: Path, before: bytes) -> None:
    if path.read_bytes() != before:
        raise SourceError(path, "changed since it was read, so it is left alone")


def _write_beside(path: Path, data: bytes, suffix: str) -> Path:
    descriptor, name = tempfile.mkstemp(suffix, f".{path.name[:40]}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
    except OSError:
        os.unlink(name)
        raise
    return Path(name)


def _replace(path: Path, before: bytes, after: bytes, status: os.stat_result) -> None:
    temporary = _write_beside(path, after, ".tmp")
    try:
        if hasattr(os, "chown"):
            for owner in ((-1, status.st_gid), (status.st_uid, -1)):
                with contextlib.suppress(OSError):
                    os.chown(temporary, *owner)
        temporary.chmod(stat.S_IMODE(status.st_mode))
        _ensure_unchanged(path, before)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _overwrite(path: Path, before: bytes, after: bytes) -> None:
    """A rename would part the file from its other hard links."""
    _ensure_unchanged(path, before)
    backup = _write_beside(path, before, ".bak")
    try:
        _write_in_place(path, after)
    except OSError as error:
        try:
            _write_in_place(path, before)
        except OSError:
            raise SourceError(
                path, f"cannot be written: {error.strerror}; the original is in {backup}"
            ) from None
        backup.unlink()
        raise
    backup.unlink()


def _write_in_place(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())
