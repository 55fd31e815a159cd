"""Where each layer with an `inplace` flag was built, and how the user's code can reach it."""

from __future__ import annotations

import functools
import weakref
from types import FrameType
from typing import Any, NamedTuple

from autograd_fix.trace.frames import Origin, Stack, below_user, origin


class Writer(NamedTuple):
    """An in-place layer that is running."""

    name: str
    built: Origin
    expression: str | None
    """For one that a library built, such as `model.blocks[0].act`."""


class Layers:
    def __init__(self) -> None:
        # By id, since a module may define equality, and nothing is added to what torch.save writes.
        self._built: dict[int, tuple[Origin, weakref.ref[object]]] = {}
        self._by_class: dict[str, set[Origin]] = {}
        self._expressions: dict[int, tuple[str | None, weakref.ref[object]]] = {}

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
        if key not in self._expressions:
            expression = _expression(module, modules[-1], stack[len(inner) :])
            self._expressions[key] = (
                expression,
                weakref.ref(module, functools.partial(self._expressions.pop, key)),
            )
        return Writer(name, built, self._expressions[key][0])


def _expression(layer: object, outermost: Any, callers: Stack) -> str | None:
    """From the variable of the user's that holds the model, or from `model` if none does."""
    variables = {**callers[0][0].f_globals, **callers[0][0].f_locals} if callers else {}
    modules = (pair for pair in variables.items() if hasattr(type(pair[1]), "named_modules"))
    for variable, model in (*modules, ("model", outermost)):
        paths = model.named_modules() if hasattr(model, "named_modules") else ()
        if (path := next((path for path, each in paths if each is layer), None)) is not None:
            steps = path.split(".") if path else []
            if all(step.isidentifier() or step.isdigit() for step in steps):
                return variable + "".join(f"[{step}]" if step.isdigit() else f".{step}" for step in steps)
            return f"{variable}.get_submodule({path!r})"
    return None
