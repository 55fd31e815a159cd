"""What the rules listen for. The interpreter tells them, and knows none of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from autograd_fix.analysis.state.faults import Fault, StaleGraph
from autograd_fix.analysis.state.frames import Loop, Spot
from autograd_fix.analysis.state.guards import Guard
from autograd_fix.analysis.state.tape import Backward, Clash, Write
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import Instance, Value

if TYPE_CHECKING:
    from autograd_fix.analysis.state.machine import Machine


class Listener:
    """One is made for each run, so it may remember what it has heard."""

    def __init__(self, m: Machine, faults: list[Fault]) -> None:
        self.m, self.faults = m, faults

    def on_write(self, write: Write) -> None:
        """A write that surely happens, before it takes effect."""

    def on_view_use(self, guard: Guard, view: Data) -> None:
        """An op reads a view that refuses writes."""

    def on_iteration(self, loop: Loop) -> None:
        """An iteration begins."""

    def on_wrapped_forward(self, wrapper: Instance, result: Value, spot: Spot) -> None:
        """A model has run inside a wrapper such as `DistributedDataParallel`."""

    def on_clash(self, clash: Clash) -> None:
        """A backward, in sight or not, needs a tensor that was overwritten."""

    def on_stale_graph(self, stale: StaleGraph) -> None:
        """A backward needs weights that were updated, or a graph that was freed."""

    def on_backward(self, backward: Backward) -> None:
        """A backward has read the tape, and has not freed it yet."""


class Events(Listener):
    """Passes each event on to all listeners, and gathers their faults."""

    def __init__(self, m: Machine, kinds: Iterable[type[Listener]]) -> None:
        super().__init__(m, [])
        self._listeners = [kind(m, self.faults) for kind in kinds]

    def on_write(self, write: Write) -> None:
        for listener in self._listeners:
            listener.on_write(write)

    def on_view_use(self, guard: Guard, view: Data) -> None:
        for listener in self._listeners:
            listener.on_view_use(guard, view)

    def on_iteration(self, loop: Loop) -> None:
        for listener in self._listeners:
            listener.on_iteration(loop)

    def on_wrapped_forward(self, wrapper: Instance, result: Value, spot: Spot) -> None:
        for listener in self._listeners:
            listener.on_wrapped_forward(wrapper, result, spot)

    def on_clash(self, clash: Clash) -> None:
        for listener in self._listeners:
            listener.on_clash(clash)

    def on_stale_graph(self, stale: StaleGraph) -> None:
        for listener in self._listeners:
            listener.on_stale_graph(stale)

    def on_backward(self, backward: Backward) -> None:
        for listener in self._listeners:
            listener.on_backward(backward)
