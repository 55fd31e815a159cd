"""How the running code is being run."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

from autograd_fix.analysis.state.values import UNCHANGED, Mode, Value, options

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _Changes(TypedDict, total=False):
    recording: bool
    autocast: bool
    constructing: bool
    guessing: bool
    in_function_backward: bool


class RunMode:
    def __init__(self) -> None:
        self.recording = True
        self.autocast = False
        self.surely_autocast = False
        self.constructing = False
        """Inside the constructor of a module."""
        self.guessing = False
        """Inside a call that the program may not make. It counts for safety, and never for an error."""
        self.in_function_backward = False
        self.copies_saves = False
        self.tolerates_writes = False
        """A test expects the error here, or torch copies what a write would spoil."""

    def scope(self, **changes: Unpack[_Changes]) -> _Scope:
        """For a `with` block, which undoes these changes and any that are made in it."""
        scope = _Scope(self, self.__dict__.copy())
        self.__dict__.update(changes)
        return scope

    def set_recording(self, recording: bool) -> None:
        self.recording = recording

    def enter(self, manager: Value) -> None:
        """Do as a context manager such as `no_grad()` does, until the scope ends."""
        if manager is UNCHANGED:
            return
        found = [option if isinstance(option, Mode) else Mode() for option in options(manager)]
        if all(mode.grad is False for mode in found):
            self.recording = False
        elif any(mode.grad for mode in found):
            self.recording = True
        self.copies_saves |= all(mode.copies_saves for mode in found)
        self.tolerates_writes |= any(mode.tolerates_writes for mode in found)
        if any(mode.autocast is not None for mode in found):
            self.autocast = any(mode.autocast for mode in found)
            self.surely_autocast = all(mode.is_sure for mode in found)


class _Scope:
    def __init__(self, mode: RunMode, before: dict[str, bool]) -> None:
        self._mode, self._before = mode, before

    def __enter__(self) -> None:
        return None

    def __exit__(self, *_: object) -> None:
        self._mode.__dict__.update(self._before)
