"""Inside a rerun: send every file operation of this Python process through the overlay."""

from __future__ import annotations

import builtins
import contextlib
import errno
import functools
import importlib.machinery
import io
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from autograd_fix.trace.rerun.overlay import Overlay

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = {"stat": True, "access": True, "chdir": True, "lstat": False, "readlink": False}
"""Functions of `os`, and whether each follows a symbolic link."""
_UPDATERS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr", "chflags", "mkfifo", "mknod")
_OTHER_CHANGES = {"remove": 1, "rmdir": 1, "rename": 2, "link": 2, "truncate": 1, "chmod": 1, "utime": 1}
"""Audit events of `os`, and how many of their first arguments are paths."""
_STARTS_A_PROGRAM = {"subprocess.Popen": 3, "os.exec": 2, "os.posix_spawn": 2}
"""Audit events, and where their arguments have the environment."""

_NATIVE = {
    "torch": [
        ("_C.PyTorchFileWriter", 0, "", "w"),
        ("_C.ScriptModule.save", 1, "", "w"),
        ("_C.ScriptFunction.save", 1, "", "w"),
        ("_C.import_ir_module", 1, "", "r"),
    ],
    "safetensors": [("serialize_file", 1, "filename", "w"), ("safe_open", 0, "filename", "r")],
    "sqlite3.dbapi2": [("connect", 0, "database", "a")],
    "h5py": [("File.__init__", 1, "name", "")],
    "cv2": [("imwrite", 0, "filename", "w"), ("VideoWriter", 0, "filename", "w")],
}
"""Libraries that open files in compiled code: a function, the position and the name of its path, and its
mode. With no mode here, the function's next argument gives it."""


class _Replacement:
    """Stands in for a builtin, which unlike a Python function does not become a method inside a class."""

    def __init__(self, original: Callable[..., Any], call: Callable[..., Any], busy: threading.local) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._call, self._busy = original, call, busy

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if getattr(self._busy, "value", False):  # the overlay's own work
            return self._original(*args, **kwargs)
        self._busy.value = True
        try:
            return self._call(self._original, *args, **kwargs)
        finally:
            self._busy.value = False


class _ForOpener(str):
    """A name that `open` only passes on."""


class _Listing:
    """What `os.scandir` returns."""

    def __init__(self, entries: list[os.DirEntry[str]]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[os.DirEntry[str]]:
        return self

    def __next__(self) -> os.DirEntry[str]:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _path(value: Any, dir_fd: int | None = None) -> str | None:
    """None for a descriptor or a file object."""
    if not isinstance(value, (str, bytes, os.PathLike)):
        return None
    path = os.fsdecode(value)
    if dir_fd is None or os.path.isabs(path):
        return path
    if not os.path.isdir(f"/proc/self/fd/{dir_fd}"):
        raise PermissionError(errno.EPERM, "a rerun cannot follow a path that starts at a descriptor", path)
    return f"/proc/self/fd/{dir_fd}/{path}"


class Redirection:
    def __init__(self, scratch: str, is_confined: bool) -> None:
        """`is_confined`: whether the kernel refuses the writes that this does not see."""
        self._overlay, self._is_confined = Overlay(scratch), is_confined
        self._busy = threading.local()

    def install(self, after_import: Callable[[str, Callable[[ModuleType], None]], None]) -> None:
        for owner in (builtins, io):
            self._replace(owner, "open", self._open)
        self._replace(io, "open_code", functools.partial(self._read, True))
        self._replace(os, "open", self._open_descriptor)
        for name, follows in _READERS.items():
            self._replace(os, name, functools.partial(self._read, follows))
        for name in _UPDATERS:
            self._replace(os, name, self._update)
        changes: dict[str, Callable[..., Any]] = {
            "mkdir": self._make_folder,
            "remove": functools.partial(self._remove, False),
            "unlink": functools.partial(self._remove, False),
            "rmdir": functools.partial(self._remove, True),
            "rename": self._rename,
            "replace": self._rename,
            "link": self._link,
            "symlink": self._symlink,
            "listdir": self._list_names,
            "scandir": self._list_entries,
        }
        for name, call in changes.items():
            self._replace(os, name, call)
        self._remove_trees_by_path()
        self._import_from_the_overlay()
        for module, functions in _NATIVE.items():
            after_import(module, functools.partial(self._redirect_native, functions))
        if not self._is_confined:
            self._replace(os, "system", lambda *_: 1)
        sys.addaudithook(self._audit)

    def _replace(self, owner: Any, name: str, call: Callable[..., Any]) -> None:
        if hasattr(owner, name):
            setattr(owner, name, _Replacement(getattr(owner, name), call, self._busy))
            # Up to Python 3.10, pathlib keeps the functions that it found when it was imported.
            accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
            if getattr(accessor, name, None) is getattr(owner, name).__wrapped__:
                setattr(accessor, name, getattr(owner, name))

    @contextlib.contextmanager
    def _on_real_files(self, busy: bool = True) -> Iterator[None]:
        before, self._busy.value = getattr(self._busy, "value", False), busy
        try:
            yield
        finally:
            self._busy.value = before

    def _place(self, path: str, mode: str) -> str:
        """For a mode as `open` takes it."""
        if not set(mode) & set("wax+"):
            return self._overlay.to_read(path)
        return self._overlay.to_write(path, keep="w" not in mode)

    def _open(
        self, original: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any
    ) -> Any:
        path = _path(file)
        if kwargs.get("opener"):  # it calls `os.open`, maybe with another path, as in `tempfile`
            with self._on_real_files(False):
                return original(_ForOpener(path) if path else file, mode, *args, **kwargs)
        place = None if path is None else self._place(path, mode)
        return original(file if place == path else place, mode, *args, **kwargs)

    def _open_descriptor(
        self,
        original: Callable[..., Any],
        path: Any,
        flags: int,
        mode: int = 0o777,
        dir_fd: int | None = None,
    ) -> Any:
        access = "w" if flags & os.O_TRUNC and not flags & os.O_EXCL else "a" if flags & _WRITE_FLAGS else "r"
        return original(self._place(_path(path, dir_fd) or "", access), flags, mode)

    def _read(self, follows: bool, original: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        if (name := _path(path)) is not None and kwargs.get("dir_fd") is None:
            place = self._overlay.to_read(name, follow=kwargs.get("follow_symlinks", follows))
            path = path if place == name else place
        return original(path, *args, **kwargs)

    def _update(self, original: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
        if (name := _path(path, kwargs.pop("dir_fd", None))) is not None:
            path = self._overlay.to_write(name, keep=True, follow=kwargs.get("follow_symlinks", True))
        return original(path, *args, **kwargs)

    def _make_folder(self, _: object, path: Any, mode: int = 0o777, dir_fd: int | None = None) -> None:
        self._overlay.make_folder(_path(path, dir_fd) or "", mode)

    def _remove(self, is_folder: bool, _: object, path: Any, dir_fd: int | None = None) -> None:
        self._overlay.remove(_path(path, dir_fd) or "", is_folder=is_folder)

    def _rename(self, _: object, src: Any, dst: Any, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        self._overlay.rename(_path(src, src_dir_fd) or "", _path(dst, dst_dir_fd) or "")

    def _link(self, original: Callable[..., Any], src: Any, dst: Any, **_: Any) -> None:
        source, target = (self._overlay.to_write(os.fsdecode(each), keep=True) for each in (src, dst))
        original(source, target)

    def _symlink(self, original: Callable[..., Any], src: Any, dst: Any, *_: Any, **kwargs: Any) -> None:
        target = _path(dst, kwargs.get("dir_fd")) or ""
        original(src, self._overlay.to_write(target, keep=True, follow=False))

    def _list_entries(self, original: Callable[..., Any], path: Any = None) -> Any:
        if isinstance(path, (int, bytes)):
            return original(path)
        return _Listing(self._overlay.entries(_path(path) or os.curdir))

    def _list_names(self, original: Callable[..., Any], path: Any = None) -> Any:
        if isinstance(path, (int, bytes)):
            return original(path)
        return [entry.name for entry in self._overlay.entries(_path(path) or os.curdir)]

    def _remove_trees_by_path(self) -> None:
        """A folder's descriptor would list either the real files or the overlay's, and never both."""
        vars(shutil).update(_use_fd_functions=False, _rmtree_impl=vars(shutil)["_rmtree_unsafe"])

    def _import_from_the_overlay(self) -> None:
        loader = importlib.machinery.SourceFileLoader
        get_code = loader.get_code

        def get_patched_code(source: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
            return self._patched_code(source.path) or get_code(source, name)

        loader.get_code = get_patched_code  # type: ignore[method-assign, assignment]

    def _patched_code(self, path: str) -> CodeType | None:
        with self._on_real_files():
            place = self._overlay.to_read(path)
            if place == path:
                return None
            with open(place, "rb") as file:
                return compile(file.read(), path, "exec", dont_inherit=True)

    def _redirect_native(self, functions: list[tuple[str, int, str, str]], module: ModuleType) -> None:
        for dotted, position, keyword, mode in functions:
            *owners, name = dotted.split(".")
            owner: Any = module
            for part in owners:
                owner = getattr(owner, part, None)
            if hasattr(owner, name):
                setattr(owner, name, self._native(getattr(owner, name), position, keyword, mode))

    def _native(self, original: Any, position: int, keyword: str, mode: str) -> Any:
        def redirected(*args: Any, **kwargs: Any) -> Any:
            given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
            key = keyword if keyword in given else position
            path = _path(given.get(key))
            if path and not path.startswith((":memory:", "file:")):
                with self._on_real_files():
                    given[key] = self._place(
                        path, mode or given.get(position + 1) or given.get("mode") or "r"
                    )
            positional = [given.pop(index) for index in range(len(args))]
            return original(*positional, **given)

        class StandIn(type):
            """Libraries use a class in annotations and in `isinstance`, so it has to stay one."""

            def __call__(cls, *args: Any, **kwargs: Any) -> Any:
                return redirected(*args, **kwargs)

            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, original)

            def __getattr__(cls, name: str) -> Any:
                return getattr(original, name)

        return StandIn(original.__name__, (), {}) if isinstance(original, type) else redirected

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        """Refuse what has got past the replacements, as through `io.FileIO` or an early `from os import`."""
        if event == "open":
            if args[2] & _WRITE_FLAGS and not (args[1] and isinstance(args[0], _ForOpener)):
                self._require_scratch(args[0], follow=True)
        elif event.startswith("os.") and event[3:] in _OTHER_CHANGES:
            for path in args[: _OTHER_CHANGES[event[3:]]]:
                self._require_scratch(path, follow=False)
        elif event in _STARTS_A_PROGRAM and not self._is_confined:
            self._require_redirected(args[0] or args[1], args[_STARTS_A_PROGRAM[event]])
        elif event == "cpython.run_file":
            self._run_patched_script(args[0])

    _audit.__cantrace__ = True  # type: ignore[attr-defined]

    def _require_scratch(self, target: Any, *, follow: bool) -> None:
        path = _path(target)
        with self._on_real_files():
            if path is not None and not self._overlay.may_write(path, follow=follow):
                raise PermissionError(errno.EACCES, "a rerun by autograd-fix may not change", path)

    def _require_redirected(self, program: Any, environment: dict[str, str] | None) -> None:
        is_python = str(program).strip('"').startswith(sys.executable)
        if not is_python or self._overlay.scratch not in (environment or os.environ).get("PYTHONPATH", ""):
            raise PermissionError(errno.EACCES, "a rerun by autograd-fix may not start", str(program))

    def _run_patched_script(self, path: str) -> None:
        """Python reads a script with no loader. It announces that, and ends if the hook raises."""
        if code := self._patched_code(path):
            loader = importlib.machinery.SourceFileLoader("__main__", path)
            variables = vars(sys.modules["__main__"])
            variables.update(__file__=path, __cached__=None, __loader__=loader)
            exec(code, variables)
            raise SystemExit(0)
