"""Where each layer with an `inplace` flag was built, and how the user's code can reach it."""

from __future__ import annotations

import functools
import weakref
from types import FrameType
from typing import NamedTuple

from torch import nn

from autograd_fix.trace.frames import Origin, Site, Stack, below_user, origin


class Writer(NamedTuple):
    """An in-place layer that is running."""

    name: str
    built: Origin


class Layers:
    def __init__(self) -> None:
        # By id, since a module may define equality, and nothing is added to what torch.save writes.
        self._built: dict[int, tuple[Origin, weakref.ref[object]]] = {}
        self._hooks: dict[int, Site | None] = {}
        self._models: dict[object, str | None] = {}
        self._by_class: dict[str, set[Origin]] = {}

    def note_built(self, module: object, frame: FrameType | None) -> None:
        """`frame` is the `__init__` that called `Module.__init__`."""
        if frame is None or "inplace" not in frame.f_code.co_varnames:
            return
        while frame and frame.f_code.co_name == "__init__" and frame.f_locals.get("self") is module:
            frame = frame.f_back
        if (built := origin(frame)).site:
            key = id(module)
            self._built[key] = built, weakref.ref(module, functools.partial(self._built.pop, key))
            self._by_class.setdefault(type(module).__name__, set()).add(built)

    def note_hook(self, module: object, frame: FrameType) -> None:
        self._hooks[id(module)] = origin(frame).site

    def hook(self, stack: Stack) -> Site | None:
        """Where the running layer got its backward hook, or else one of the layers beside it."""
        for frame, _ in stack:
            module = frame.f_locals.get("self") if frame.f_code.co_name == "forward" else None
            for each in module.modules() if isinstance(module, nn.Module) else ():
                if id(each) in self._hooks:
                    return self._hooks[id(each)]
        return next(reversed(self._hooks.values()), None)

    def model(self, stack: Stack) -> str | None:
        """The user's variable or attribute that holds the running layer."""
        inner = below_user(stack)
        running = (frame.f_locals.get("self") for frame, _ in inner if frame.f_code.co_name == "forward")
        layer = next((each for each in running if isinstance(each, nn.Module)), None)
        if layer is None or len(inner) == len(stack):
            return None
        key = id(layer), stack[len(inner)][0].f_code
        if key not in self._models:
            self._models[key] = _holder(layer, stack[len(inner)][0])
        return self._models[key]

    def writer(self, stack: Stack) -> Writer | None:
        inner = below_user(stack)
        modules = [frame.f_locals.get("self") for frame, _ in inner if frame.f_code.co_name == "forward"]
        module = next((each for each in modules if getattr(each, "inplace", False) is True), None)
        if module is None:
            return None
        key, name = id(module), type(module).__name__
        # A deep copy runs no __init__. Its origin is certain only if there is one candidate.
        candidates = {self._built[key][0]} if key in self._built else self._by_class.get(name, set())
        built = next(iter(candidates)) if len(candidates) == 1 else Origin()
        return Writer(name, built)


def _holder(layer: nn.Module, frame: FrameType) -> str | None:
    variables = {
        **frame.f_locals,
        **{name: each for name, each in frame.f_globals.items() if name not in frame.f_locals},
    }
    own = variables.pop("self", None)
    parts = {**getattr(own, "__dict__", {}), **getattr(own, "_modules", {})}
    for name, model in (*variables.items(), *((f"self.{name}", each) for name, each in parts.items())):
        if issubclass(type(model), nn.Module) and any(each is layer for each in model.modules()):
            return str(name)
    return None
