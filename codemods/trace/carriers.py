"""Finds the variables that carry a graph from one backward pass to the next.

Just after a backward or a step, each tensor that the user's variables hold leaves its name on its node of
the graph. A later backward that reaches such a node has been handed an older graph by that variable.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

from torch import Tensor

from autograd_fix.findings import Holder, Shape
from autograd_fix.trace import frames
from autograd_fix.trace.frames import Owner, Site

_HELD, _SENT, _LOSS = "autograd_fix.held", "autograd_fix.sent", "autograd_fix.loss"
SAMPLED_RUNS = 3
"""Of each backward. Looking through all variables is slow, and a carried graph fails at once."""
_DEPTH = 4
_MOST_OBJECTS = 20_000
_MOST_ITEMS = 64
"""Of a list, from its end, where the newest are."""


def nodes_under(roots: Iterable[Any]) -> list[Any]:
    pending: list[Any] = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    seen, found = set(), []
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            found.append(node)
            pending += [following for following, _ in node.next_functions]
    return found


def note_sent_backward(roots: Iterable[Any]) -> None:
    for root in roots:
        if getattr(root, "grad_fn", None) is not None:
            root.grad_fn.metadata[_LOSS] = True
    for node in nodes_under(roots):
        node.metadata[_SENT] = True


def note_holders(frame: FrameType) -> None:
    for each, _ in frames.live_stack(frame):
        if frames.owner(each.f_code.co_filename) is Owner.USER:
            for path, shape, tensor in _held(dict(each.f_locals)):
                node: Any = tensor.grad_fn
                if node is not None:
                    node.metadata.setdefault(_HELD, {})[each.f_code, path] = shape


def holders(roots: Iterable[Any], calls: tuple[Site, ...]) -> tuple[Holder, ...]:
    """Those in the functions on the way to this backward."""
    depths = {code: depth for depth, (code, _) in reversed(list(enumerate(calls)))}
    found = (
        Holder(path, shape, depths[code], _SENT in node.metadata, _LOSS in node.metadata)
        for node in nodes_under(roots)
        for (code, path), shape in node.metadata.get(_HELD, {}).items()
        if code in depths
    )
    return tuple(dict.fromkeys(found))


def _held(variables: dict[str, object]) -> Iterator[tuple[str, Shape, Tensor]]:
    """It runs none of the program's code, so it reads no property."""
    pending = [(name, value, 1) for name, value in variables.items() if name.isidentifier()]
    seen: set[int] = set()
    for path, value, depth in pending:
        kind = type(value)
        if issubclass(kind, Tensor):
            yield path, "tensor", value  # type: ignore[misc]
        elif issubclass(kind, (tuple, list, deque)) and (items := _newest(value)) and _are_tensors(items):
            yield from ((path, "tuple" if issubclass(kind, tuple) else "list", item) for item in items)
        elif depth < _DEPTH and id(value) not in seen and len(pending) < _MOST_OBJECTS:
            seen.add(id(value))
            pending += [(path + step, inner, depth + 1) for step, inner in _steps(value)]


def _newest(items: Any) -> list[Any]:
    return list(items)[-_MOST_ITEMS:] if isinstance(items, deque) else list(items[-_MOST_ITEMS:])


def _are_tensors(items: list[Any]) -> bool:
    return all(issubclass(type(item), Tensor) for item in items)


def _steps(value: Any) -> Iterator[tuple[str, object]]:
    kind = type(value)
    if kind in (list, tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value[:_MOST_ITEMS]))
    elif kind is dict:
        named = (pair for pair in list(value.items()) if type(pair[0]) is str and pair[0].isidentifier())
        yield from ((f'["{key}"]', item) for key, item in named)
    elif kind.__dictoffset__ and not issubclass(kind, (type, ModuleType)):
        own = dict(object.__getattribute__(value, "__dict__"))
        for registry in ("_buffers", "_modules"):  # where a module keeps some of its attributes
            own.update(own.pop(registry) if isinstance(own.get(registry), dict) else {})
        for name, item in own.items():
            yield f"[{name}]" if str(name).isdigit() else f".{name}", item
