"""The ledger of the tensors that autograd holds, and of the writes that reach them.

A save is spoiled in one of two ways. Its version counter moved: torch refuses that, whatever was
written where. Or a write that the counter missed changed its values: torch says nothing, and the
gradient is wrong. Only storages with a live save are watched, so the ledger ends with the graph.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from autograd_fix.trace.frames import Site
from autograd_fix.trace.memory import Region, fingerprint, overlap, region, storage_key


@dataclass(frozen=True)
class Write:
    site: Site
    op: str
    library: Site | None = None
    """The line itself, where `site` is only the user's call into a library."""
    layer: Site | None = None
    layer_name: str | None = None
    in_step: bool = False
    collective: bool = False


class Watch:
    """One storage. Its saves keep this alive."""

    __slots__ = ("__weakref__", "latest", "undecided")

    def __init__(self) -> None:
        self.undecided: set[weakref.ref[Saved]] = set()
        self.latest: Write | None = None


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

    site: Site | None = None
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

    def values_changed(self, now: Tensor) -> bool:
        return self.checksum is not None and fingerprint(now, region(now), self.signs_only) != self.checksum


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
        watch.undecided.add(weakref.ref(saved, watch.undecided.discard))

    def before_write(self, target: Tensor, describe: Callable[[], Write], *, values: bool = True) -> None:
        """Note a write that is about to happen. One that changes only a shape has no `values`."""
        watch = self._watch(storage_key(target))
        if watch is None:
            return
        write, written = describe(), region(target) if values else None
        checksums = functools.cache(functools.partial(fingerprint, target))
        for reference in list(watch.undecided):
            saved = reference()
            if saved is None:
                continue
            # Torch counts a write after the tracer has seen it, so this judges the one before.
            if saved.version_moved():
                saved.counted = saved.counted_write()
                watch.undecided.discard(reference)
                continue
            part = saved.part if saved.held is None else region(saved.held)
            if written is None or part is None or not overlap(part, written):
                continue
            checksum = checksums(part, saved.signs_only)
            if saved.checksum in (None, checksum):
                saved.checksum, saved.uncounted = checksum, write
            else:
                watch.undecided.discard(reference)
        watch.latest = write

    def before_data_assignment(self, target: Tensor, describe: Callable[[], Write]) -> None:
        """`target.data = ...` reaches the ops that saved this very tensor as an operand."""
        watch = self._watch(storage_key(target))
        for reference in list(watch.undecided if watch else ()):
            saved = reference()
            if saved is not None and saved.identity == target._cdata and not saved.version_moved():
                saved.held = target
                if saved.checksum is None:
                    saved.checksum, saved.uncounted = fingerprint(target, region(target)), describe()
