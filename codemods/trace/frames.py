"""Whose code a stack frame runs, and where in the source it stands."""

from __future__ import annotations

import dis
import functools
import itertools
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import NamedTuple

from autograd_fix.findings import Place, Span
from autograd_fix.trace.packages import model_caches, package_of

Site = tuple[CodeType, int]
"""A code object and the offset of an instruction: cheap to take, and turned into a line on demand."""
Stack = list[tuple[FrameType, int]]
"""Frames with the offsets of their running instructions, innermost first."""

_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_PROMPTS = ("<stdin>", "<ipython-input", "<python-input", "<doctest")


class Owner(Enum):
    USER = "user"
    LIBRARY = "library"
    RUNTIME = "runtime"
    """Python, torch and the tracer, whose lines explain nothing."""


def _is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path.startswith(os.path.join(os.path.realpath(folder), "")) for folder in folders)


def _in_package_folder(path: str) -> bool:
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    # On Windows the list includes the prefix itself, which may be the user's project.
    folders = [folder for folder in folders if folder != sys.prefix]
    return (
        not _PACKAGE_FOLDERS.isdisjoint(Path(path).parts)
        or _is_under(path, [*folders, *model_caches()])
        or package_of(Path(path)) is not None
    )


def is_installed(path: Path) -> bool:
    """Whether the file belongs to Python or to an installed package, and so is never edited."""
    real = os.path.realpath(path)
    return _in_package_folder(real) or _is_under(real, [sysconfig.get_path("stdlib")])


@functools.cache
def owner(filename: str) -> Owner:
    if filename.startswith("<"):
        if filename.startswith(_PROMPTS):
            return Owner.USER
        return Owner.RUNTIME if filename.startswith("<frozen") else Owner.LIBRARY
    real = os.path.realpath(filename)
    if _is_under(real, [os.path.dirname(__file__), *getattr(sys.modules.get("torch"), "__path__", ())]):
        return Owner.RUNTIME
    if _in_package_folder(real) or _is_under(real, [sysconfig.get_path("scripts")]):
        return Owner.LIBRARY
    return Owner.RUNTIME if is_installed(Path(real)) else Owner.USER


class Origin(NamedTuple):
    """Where something was done."""

    site: Site | None = None
    """The nearest frame of the user's, or else of a library."""
    library: Site | None = None
    """The library's line, where `site` is only the user's call into it."""
    layer: type | None = None
    """The class of torch's own layer that did it."""


def origin(frame: FrameType | None) -> Origin:
    """This runs for every saved tensor."""
    library = layer = None
    while frame is not None:
        code = frame.f_code
        whose = owner(code.co_filename)
        if whose is Owner.USER:
            return Origin((code, frame.f_lasti), library, layer)
        if library is None and whose is Owner.LIBRARY:
            library = code, frame.f_lasti
        elif library is None and layer is None and code.co_name == "forward":
            layer = type(frame.f_locals.get("self"))
        frame = frame.f_back
    return Origin(library, None, layer)


def live_stack(frame: FrameType | None) -> Stack:
    stack = []
    while frame is not None:
        stack.append((frame, frame.f_lasti))
        frame = frame.f_back
    return stack


def traceback_stack(traceback: TracebackType | None) -> Stack:
    stack = []
    while traceback is not None:
        stack.append((traceback.tb_frame, traceback.tb_lasti))
        traceback = traceback.tb_next
    return stack[::-1]


def calls(stack: Stack) -> tuple[object, ...]:
    """Equal for each time that the same chain of calls runs."""
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame, _ in stack)


def sites(stack: Stack, whose: Owner) -> Iterator[Site]:
    return ((frame.f_code, at) for frame, at in stack if owner(frame.f_code.co_filename) is whose)


def nearest(stack: Stack) -> Site:
    """The innermost frame of the user's, or else of a library, or else of anyone."""
    return next(itertools.chain.from_iterable(sites(stack, whose) for whose in Owner))


def users_calls(stack: Stack) -> tuple[Site, ...]:
    return tuple(sites(stack, Owner.USER))


def below_user(stack: Stack) -> Stack:
    """The frames that the user's innermost line called."""
    return list(itertools.takewhile(lambda f: owner(f[0].f_code.co_filename) is not Owner.USER, stack))


def place(where: Site) -> Place:
    return _place(where[0].co_filename, *where)


@functools.lru_cache(maxsize=4096)
def _place(filename: str, code: CodeType, offset: int) -> Place:
    """Code objects of different files can compare equal, so the name is part of the key."""
    path = Path(filename if filename.startswith("<") else os.path.realpath(filename))
    if not path.exists():
        path = Path(filename)  # a notebook's cell, known to linecache by this name alone
    lines = [line for start, line in dis.findlinestarts(code) if start <= offset and line]
    line = lines[-1] if lines else code.co_firstlineno
    if sys.version_info >= (3, 11):
        first, last, start, end = next(itertools.islice(code.co_positions(), max(offset, 0) // 2, None))
        if first is not None and last is not None and start is not None and end is not None:
            span = Span(first, _column(path, first, start), last, _column(path, last, end))
            return Place(path, line, span)
    return Place(path, line)


def _column(path: Path, line: int, byte_offset: int) -> int:
    text = linecache.getline(str(path), line)
    return len(text.encode()[:byte_offset].decode(errors="ignore")) + 1 if text else byte_offset + 1


def span_of(where: Place) -> Span:
    """The instruction's span, or its whole line where Python knows no more."""
    if where.span is not None:
        return where.span
    text = linecache.getline(str(where.path), where.line).rstrip()
    return Span(where.line, len(text) - len(text.lstrip()) + 1, where.line, len(text) + 1)


def cell_number(path: Path) -> int | None:
    """The `In[n]` of the IPython cell that was compiled under this name."""
    ipython = sys.modules.get("IPython")
    compiler = getattr(ipython and ipython.get_ipython(), "compile", None)
    number = getattr(compiler, "_filename_map", {}).get(str(path))
    return number if isinstance(number, int) else None
