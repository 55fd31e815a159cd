"""Where each layer with an `inplace` flag was built."""

from __future__ import annotations

import functools
import weakref
from types import FrameType

from autograd_fix.trace.frames import Site, Stack, below_user, user_site


class Layers:
    def __init__(self) -> None:
        # By id, since a module may define equality, and nothing is added to what torch.save writes.
        self._built: dict[int, tuple[Site, weakref.ref[object]]] = {}
        self._by_class: dict[str, set[Site]] = {}

    def note_built(self, module: object, frame: FrameType | None) -> None:
        """`frame` is the `__init__` that called `Module.__init__`."""
        if frame is None or "inplace" not in frame.f_code.co_varnames:
            return
        while frame and frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is module:
            frame = frame.f_back
        if site := user_site(frame):
            key = id(module)
            self._built[key] = site, weakref.ref(module, functools.partial(self._built.pop, key))
            self._by_class.setdefault(type(module).__name__, set()).add(site)

    def writer(self, stack: Stack) -> tuple[str | None, Site | None]:
        """The class of the in-place layer that is running, if any, and where it was built."""
        for frame, _ in below_user(stack):
            module = frame.f_locals.get("self") if frame.f_code.co_name == "forward" else None
            if getattr(module, "inplace", False) is True:
                name = type(module).__name__
                if id(module) in self._built:
                    return name, self._built[id(module)][0]
                # A deep copy runs no __init__. Its origin is certain only if there is one candidate.
                candidates = self._by_class.get(name, set())
                return name, next(iter(candidates)) if len(candidates) == 1 else None
        return None, None
