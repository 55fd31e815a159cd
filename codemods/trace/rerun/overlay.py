"""A copy-on-write view of the file system. Writes land in a scratch folder, and reads look there first.

All of its state is on disk, so the processes of one rerun see each other's files.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from shutil import copy2, copytree, disk_usage, rmtree

_DELETED = ".deleted-in-rerun"
_MAX_LINKS = 40
_SYSTEM_FOLDERS = ("/proc/", "/sys/")


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _below(folder: str, path: str) -> str:
    """Where an absolute path lies in a folder that mirrors the file system."""
    drive, rest = os.path.splitdrive(path)
    return os.path.normpath(os.path.join(folder, drive.strip(":\\/"), rest.lstrip("\\/")))


def _is_in(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def _upwards(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield path
        path = parent


class Overlay:
    """Each method takes a path as the program spells it. None of them writes outside `scratch`."""

    def __init__(self, scratch: str) -> None:
        self.scratch = os.path.realpath(scratch)
        self._written = os.path.join(self.scratch, "written")
        self._deleted = os.path.join(self.scratch, "deleted")

    def may_write(self, path: str, *, follow: bool = True) -> bool:
        """Whether a write to this very path changes none of the user's files."""
        real = self._resolved(path, follow)
        if _is_in(real, self.scratch):
            return True
        if not follow:
            return False
        if real.startswith(_SYSTEM_FOLDERS):
            return True
        try:
            mode = os.stat(real).st_mode
        except OSError:
            return False
        return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)

    def to_read(self, path: str, *, follow: bool = True) -> str:
        """Where the file is now."""
        name = self._name(path, follow)
        if name is None:
            return path
        copy = _below(self._written, name)
        if self._is_deleted(name):
            return copy
        if os.path.lexists(copy) and not (os.path.isdir(copy) and os.path.isdir(name)):
            return copy
        return path if self._resolved(path, follow) == name else name

    def to_write(self, path: str, *, keep: bool, follow: bool = True) -> str:
        """Where a write must go. With `keep`, the file's present content is there."""
        name = self._name(path, follow)
        if name is None or self.may_write(name, follow=follow):
            return path
        copy, source = _below(self._written, name), self.to_read(name, follow=follow)
        if not os.path.isdir(self.to_read(os.path.dirname(name))):
            raise _error(errno.ENOENT, path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if source != copy and os.path.isdir(source) and not os.path.islink(source):
            os.makedirs(copy, exist_ok=True)
        elif source != copy and keep and os.path.lexists(source):
            self._check_room(os.lstat(source).st_size, path)
            draft = os.path.join(self.scratch, f"draft-{os.getpid()}")  # another rank may be copying it too
            copy2(source, draft, follow_symlinks=False)
            os.replace(draft, copy)
        return copy

    def make_folder(self, path: str, mode: int = 0o777) -> None:
        """A folder that exists may be made once more, since the user's own run may be what made it."""
        name = self._name(path, follow=False)
        if name is None:
            os.mkdir(path, mode)
        elif not os.path.isdir(self.to_read(path)):
            os.mkdir(self.to_write(path, keep=True, follow=False), mode)
        elif os.path.lexists(_below(self._written, name)) or os.path.islink(name):
            raise _error(errno.EEXIST, path)
        else:
            os.makedirs(_below(self._written, name), exist_ok=True)

    def remove(self, path: str, *, is_folder: bool) -> None:
        name = self._name(path, follow=False)
        if name is None:
            (os.rmdir if is_folder else os.remove)(path)
            return
        if stat.S_ISDIR(os.lstat(self.to_read(path, follow=False)).st_mode) != is_folder:
            raise _error(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self.entries(path):
            raise _error(errno.ENOTEMPTY, path)
        self._delete(name)

    def rename(self, source: str, target: str) -> None:
        name, place = self._name(source, follow=False), self.to_read(source, follow=False)
        is_folder = stat.S_ISDIR(os.lstat(place).st_mode)
        if self._resolved(source, False) == self._resolved(target, False):
            return
        if is_folder and os.path.isdir(self.to_read(target, follow=False)):
            self.remove(target, is_folder=True)
        destination = self.to_write(target, keep=False, follow=False)
        if is_folder and not _is_in(self._resolved(place, False), self.scratch):
            self._copy_folder(source, destination)
        else:
            os.replace(self.to_write(source, keep=True, follow=False), destination)
        if name is not None:
            self._delete(name)

    def entries(self, path: str) -> list[os.DirEntry[str]]:
        place = self.to_read(path)
        with os.scandir(place) as listing:
            found = {entry.name: entry for entry in listing}
        name = self._name(path, follow=True)
        if name is not None and place != _below(self._written, name):
            with contextlib.suppress(FileNotFoundError):
                for each in os.listdir(_below(self._deleted, name)):
                    if self._is_deleted(os.path.join(name, each)):
                        found.pop(each, None)
            with contextlib.suppress(FileNotFoundError), os.scandir(_below(self._written, name)) as listing:
                found.update({e.name: e for e in listing if not (e.is_dir() and e.name in found)})
        return list(found.values())

    def _resolved(self, path: str, follow: bool) -> str:
        folder, last = os.path.split(path.rstrip(os.sep) or path)
        if follow or last in (os.curdir, os.pardir):
            return os.path.realpath(path)
        return os.path.join(os.path.realpath(folder), last)

    def _name(self, path: str, follow: bool) -> str | None:
        """The file's one absolute name outside the overlay. None for the rerun's own temporary files."""
        name = self._walk(os.path.join(os.getcwd(), path).rstrip(os.sep) or os.sep, follow, _MAX_LINKS)
        return None if not path or _is_in(name, self.scratch) else name

    def _walk(self, path: str, follow: bool, links_left: int) -> str:
        """Like `realpath`, with the links that the rerun has made, and without those that it has deleted."""
        folder, last = os.path.split(path)
        if folder == path:
            return path
        name = os.path.normpath(os.path.join(self._walk(folder, True, links_left), last))
        if name == self._written and os.sep == "/":  # the program has changed to a folder that it made
            return os.sep
        if not follow:
            return name
        link = _below(self._written, name)
        if not os.path.islink(link):
            if not os.path.islink(name) or self._is_deleted(name) or os.path.lexists(link):
                return name
            link = name
        if not links_left:
            raise _error(errno.ELOOP, path)
        return self._walk(os.path.join(os.path.dirname(name), os.readlink(link)), True, links_left - 1)

    def _is_deleted(self, name: str) -> bool:
        marks = (os.path.join(_below(self._deleted, each), _DELETED) for each in _upwards(name))
        return os.path.isdir(self._deleted) and any(map(os.path.exists, marks))

    def _delete(self, name: str) -> None:
        copy = _below(self._written, name)
        if os.path.isdir(copy) and not os.path.islink(copy):
            rmtree(copy)
        elif os.path.lexists(copy):
            os.remove(copy)
        if os.path.lexists(name):
            os.makedirs(os.path.join(_below(self._deleted, name), _DELETED), exist_ok=True)

    def _copy_folder(self, source: str, destination: str) -> None:
        os.mkdir(destination)
        for entry in self.entries(source):
            target = os.path.join(destination, entry.name)
            if not entry.is_dir(follow_symlinks=False):
                self._check_room(entry.stat(follow_symlinks=False).st_size, entry.path)
                copy2(entry.path, target, follow_symlinks=False)
            elif _is_in(entry.path, self.scratch):
                copytree(entry.path, target, symlinks=True)
            else:
                self._copy_folder(entry.path, target)

    def _check_room(self, size: int, path: str) -> None:
        """The user's other jobs need the disk too."""
        if size > disk_usage(self.scratch).free // 2:
            raise OSError(errno.ENOSPC, f"the rerun has no room in {self.scratch} for a copy of", path)
