"""Gives a model's layers their rewritten code, in subclasses that are made for the purpose.

The original classes stay as they are. A subclass pickles as its original and the edits, and is made again
when it is loaded.
"""

from __future__ import annotations

import functools
import hashlib
import linecache
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from torch import nn

from autograd_fix.live import sources
from autograd_fix.source.lines import line_changes, split_lines

if TYPE_CHECKING:
    from autograd_fix.live.proving import Change

_ORIGINAL = "_autograd_fix_original"

Patch = tuple[str, tuple[tuple[int, int, tuple[str, ...]], ...]]
"""The digest of a file's text, and for each change its first line, its end and its new lines."""


def original_class(layer: object) -> type:
    cls: type = vars(type(layer)).get(_ORIGINAL, type(layer))
    return cls


def is_rewritten(layer: nn.Module) -> bool:
    return original_class(layer) is not type(layer)


def install(model: nn.Module, changes: Sequence[Change], kept: Sequence[Change]) -> None:
    """Make the `kept` changes, and undo the others."""
    wanted = set(kept)
    for change in changes:
        if change.flag is not None:
            setattr(*change.flag, change not in wanted)
    functions = {path: function for change in kept for path, function in change.functions.items()}
    patches = tuple(sorted(_patch(path, function, kept) for path, function in functions.items()))
    for layer in model.modules():
        if (cls := _rewritten_class(original_class(layer), patches)) is not type(layer):
            layer.__class__ = cls


def _patch(path: Path, function: FunctionType, kept: Sequence[Change]) -> Patch:
    text = sources.text_of(function)
    edits = (edit for change in kept for edit in change.edits if edit.path == path)
    found = line_changes([line.rstrip("\r\n") for line in split_lines(text)], edits)
    return _digest(text), tuple((start, stop, tuple(lines)) for start, stop, lines in found)


@functools.lru_cache(maxsize=256)
def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def restore(cls: type, patches: tuple[Patch, ...]) -> nn.Module:
    """Pickles name this function, so it keeps its place and its signature."""
    rewritten: Any = _rewritten_class(cls, patches)
    if rewritten is cls:
        message = (
            f"the source of {cls.__name__} has changed since the model was saved; call out_of_place again"
        )
        warnings.warn(message, stacklevel=2)
    layer: nn.Module = rewritten.__new__(rewritten)
    return layer


@functools.cache
def _rewritten_class(cls: type, patches: tuple[Patch, ...]) -> type:
    """A base with rewritten methods gets a subclass too, which `super()` then finds before it."""
    rewriter = _Rewriter(dict(patches))
    own, *inherited = (rewriter.members(each) for each in cls.__mro__)
    pairs = zip(cls.__mro__[1:], inherited, strict=True)
    bases = [_subclass(base, (base,), members) for base, members in pairs if members]
    if not (own or bases):
        return cls

    def reduce(layer: nn.Module, protocol: int) -> tuple[object, ...]:
        return restore, (cls, patches), *object.__reduce_ex__(layer, max(protocol, 2))[2:]

    return _subclass(cls, (cls, *bases), {**own, _ORIGINAL: cls, "__reduce_ex__": reduce})


def _subclass(like: type, bases: tuple[type, ...], members: dict[str, object]) -> type:
    names = {"__module__": like.__module__, "__qualname__": like.__qualname__, "__doc__": like.__doc__}
    made: type = type(like)(like.__name__, bases, names | members)
    return made


class _Rewriter:
    def __init__(self, patches: dict[str, tuple[tuple[int, int, tuple[str, ...]], ...]]) -> None:
        self._patches = patches
        self._done: dict[FunctionType, FunctionType] = {}

    def members(self, cls: type) -> dict[str, object]:
        found = {
            name: self._member(member)
            for name, member in vars(cls).items()
            if self._patches and name != "__init__"
        }
        return {name: member for name, member in found.items() if member is not vars(cls)[name]}

    def _member(self, member: Any) -> object:
        if isinstance(member, staticmethod) and (new := self._member(member.__func__)) is not member.__func__:
            return staticmethod(new)  # type: ignore[arg-type]
        if isinstance(member, property) and (new := self._member(member.fget)) is not member.fget:
            return member.getter(new)  # type: ignore[arg-type]
        if not isinstance(member, FunctionType):
            return member
        if sources.belongs_to_the_runtime(member) and not hasattr(member, "__wrapped__"):
            return member
        if member not in self._done:
            self._done[member] = member  # what a recursion comes back to
            self._done[member] = self._function(member)
        return self._done[member]

    def _function(self, old: FunctionType) -> FunctionType:
        """A copy with the rewritten code, and with the copies of the functions that it calls or wraps."""
        code, cells = self._code(old), tuple(map(self._cell, old.__closure__ or ()))
        names = {
            name for each in sources.nested(old.__code__) for name in each.co_names
        } & old.__globals__.keys()
        helpers = {name: self._member(old.__globals__[name]) for name in sorted(names)}
        helpers = {name: new for name, new in helpers.items() if new is not old.__globals__[name]}
        if (
            code is old.__code__
            and not helpers
            and all(a is b for a, b in zip(cells, old.__closure__ or (), strict=True))
        ):
            return old
        scope = old.__globals__ | helpers if helpers else old.__globals__
        new = FunctionType(code, scope, old.__name__, old.__defaults__, cells)
        for name in ("__kwdefaults__", "__annotations__", "__qualname__", "__doc__", "__module__"):
            setattr(new, name, getattr(old, name))
        vars(new).update({name: self._member(value) for name, value in vars(old).items()})
        return new

    def _cell(self, cell: CellType) -> CellType:
        try:
            new = self._member(cell.cell_contents)
        except ValueError:  # not assigned yet
            return cell
        return cell if new is cell.cell_contents else CellType(new)

    def _code(self, function: FunctionType) -> Any:
        old, text = function.__code__, sources.text_of(function)
        changes = self._patches.get(_digest(text))
        position = sources.position_in_file(function) if changes else None
        if not changes or position is None:
            return old
        lines = [line.rstrip("\r\n") + "\n" for line in split_lines(text)]
        last = max(line or 0 for each in sources.nested(old) for _, _, line in each.co_lines())
        if not any(old.co_firstlineno <= start + 1 <= last for start, _, _ in changes):
            return old
        for start, stop, new in reversed(changes):
            lines[start:stop] = [line + "\n" for line in new]
        # Tracebacks, `inspect` and TorchScript read the new lines under this name.
        name = f"{old.co_filename} (out of place {_digest(''.join(lines))[:6]})"
        linecache.cache[name] = len(text), None, lines, name
        return sources.code_objects("".join(lines), name)[position]
