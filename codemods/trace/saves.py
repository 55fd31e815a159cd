"""The ledger of the tensors that autograd holds, and of the writes that reach them.

A save is spoiled in one of two ways. Its version counter moved: torch refuses that, whatever was
written where. Or a write that the counter missed changed its values: torch says nothing, and the
gradient is wrong. Only storages with a live save are watched, so the ledger ends with the graph.

To keep a faulty program going, a save is copied just before the first write that reaches its values.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from autograd_fix.trace.frames import Origin, Site
from autograd_fix.trace.layers import Writer
from autograd_fix.trace.memory import Region, Signs, copy_of, fingerprint, overlap, region, storage_key


@dataclass(frozen=True)
class Write:
    site: Site
    op: str
    library: Site | None = None
    """The line itself, where `site` is only the user's call into a library."""
    layer: Writer | None = None
    in_step: bool = False
    collective: bool = False
    calls: tuple[Site, ...] = ()
    model: str | None = None
    """For a write inside an installed model, the user's name for that."""


class Watch:
    """One storage. Its saves keep this alive."""

    __slots__ = ("__weakref__", "decided", "latest", "undecided")

    def __init__(self) -> None:
        self.undecided: set[weakref.ref[Saved]] = set()
        self.decided: set[weakref.ref[Saved]] = set()
        """Their fault is known, but a later write may be the first to reach their values."""
        self.latest: Write | None = None

    def saves(self) -> list[Saved]:
        return [saved for reference in (*self.undecided, *self.decided) if (saved := reference()) is not None]

    def decide(self, saved: Saved, reference: weakref.ref[Saved]) -> None:
        self.undecided.discard(reference)
        self.decided.add(weakref.ref(saved, self.decided.discard))


class Saved:
    """What the tracer gives autograd to hold in place of a tensor."""

    held: Tensor | None = None
    """None under the program's own hooks, which may be there to free the memory."""
    version = 0
    identity = 0
    packed: Any = None
    part: Region | None = None
    reservation: object = None
    key = 0
    signs = Signs()
    checkpoint_writes: Container[int] | None = None
    """If a checkpointed function read the tensor from outside: the storages that the function writes."""

    copy: Tensor | None = None
    """What it held before a write reached it, which the backward gets in its place."""
    is_lost = False
    """A write has reached it, and no copy was made."""

    origin = Origin()
    calls: tuple[Site, ...] = ()
    """For weights, the user's calls that led to the save."""
    backwards_before = 0
    producer: str | None = None
    """The op that made the tensor, if that op is the one that saved it."""
    node_id = 0
    is_view = False
    is_weight = False
    requires_grad = False

    watch: Watch
    earlier: Write | None = None
    counted: Write | None = None
    uncounted: Write | None = None
    checksum: int | None = None

    @property
    def region(self) -> Region | None:
        return self.part if self.held is None else region(self.held)

    @property
    def is_recomputed(self) -> bool:
        return self.checkpoint_writes is not None

    def version_moved(self) -> bool:
        return self.held is not None and self.held._version != self.version

    def counted_write(self) -> Write | None:
        """The write that moved the version, unless it was out of the tracer's sight."""
        write = self.counted or self.watch.latest
        return None if write is self.earlier else write

    @property
    def signs_only(self) -> bool:
        """Whether the gradient depends only on which elements are positive."""
        return self.producer in ("relu", "relu_")

    def values_changed(self, now: Tensor, part: Region | None = None) -> bool:
        """`part` is the region of `now`'s storage to look at, by default its own."""
        checksum = self.checksum
        if self.copy is not None:
            checksum = fingerprint(self.copy, region(self.copy), self.signs_only)
        return checksum is not None and fingerprint(now, part or region(now), self.signs_only) != checksum


class Ledger:
    """Weak references call builtins here: Python code in a callback would swallow Ctrl-C."""

    def __init__(self) -> None:
        self.watches: dict[int, weakref.ref[Watch]] = {}

    def _watch(self, key: int) -> Watch | None:
        reference = self.watches.get(key)
        return None if reference is None else reference()

    def add(self, saved: Saved, tensor: Tensor) -> None:
        key = saved.key = storage_key(tensor)
        watch = self._watch(key)
        if watch is None:
            watch = Watch()
            self.watches[key] = weakref.ref(watch, functools.partial(self.watches.pop, key))
        saved.watch, saved.earlier = watch, watch.latest
        if tensor.is_conj() or tensor.is_neg():
            saved.signs = Signs(tensor.is_conj(), tensor.is_neg())
        watch.undecided.add(weakref.ref(saved, watch.undecided.discard))

    def before_write(
        self, target: Tensor, describe: Callable[[], Write], *, values: bool, copies: bool
    ) -> None:
        """Note a write that is about to happen. One that changes only a shape has no `values`."""
        watch = self._watch(storage_key(target))
        if watch is None:
            return
        write, written = describe(), region(target) if values else None
        _protect(watch, target, written, write if copies and not write.in_step else None)
        checksums = functools.cache(functools.partial(fingerprint, target))
        for reference in list(watch.undecided):
            saved = reference()
            if saved is None:
                continue
            # Torch counts a write after the tracer has seen it, so this judges the one before.
            if saved.version_moved():
                saved.counted = saved.counted_write()
                watch.decide(saved, reference)
                continue
            part = saved.region
            if saved.copy is not None or written is None or part is None or not overlap(part, written):
                continue
            checksum = checksums(part, saved.signs_only)
            if saved.checksum in (None, checksum):
                saved.checksum, saved.uncounted = checksum, write
            else:
                watch.decide(saved, reference)
        watch.latest = write

    def before_data_assignment(self, target: Tensor, describe: Callable[[], Write], *, copies: bool) -> None:
        """`target.data = ...` reaches the ops that saved this very tensor as an operand."""
        watch = self._watch(storage_key(target))
        for saved in watch.saves() if watch else ():
            if saved.identity != target._cdata or saved.copy is not None:
                continue
            if copies and not saved.is_lost:
                saved.copy, saved.uncounted = copy_of(target), describe()
            elif saved.checksum is None and not saved.version_moved():
                saved.checksum, saved.uncounted = fingerprint(target, region(target)), describe()
            saved.is_lost = saved.copy is None
            if not saved.version_moved():
                saved.held = target


def _protect(watch: Watch, target: Tensor, written: Region | None, write: Write | None) -> None:
    """Copy the saves that a write is about to reach. With no `write`, only note that they are lost."""
    copies: dict[Region, Tensor] = {}
    for saved in watch.saves():
        part = saved.region
        if saved.copy is not None or saved.is_lost or (part and written and not overlap(part, written)):
            continue
        if write is not None:
            if part is not None and part not in copies:
                copies[part] = copy_of(target, part)
            if part is not None:
                saved.copy = saved.signs.applied_to(copies[part])
            elif saved.held is not None:
                saved.copy = copy_of(saved.held)
            saved.uncounted = write
        saved.is_lost = saved.copy is None
