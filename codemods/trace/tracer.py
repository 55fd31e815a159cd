"""The tracer: it records saves and writes, and judges each save when a backward reads it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from autograd_fix.trace import carriers, diagnosis, frames, interception
from autograd_fix.trace.checkpoints import Checkpoints
from autograd_fix.trace.diagnosis import Backward
from autograd_fix.trace.faults import Fault
from autograd_fix.trace.frames import Owner, Site, Stack
from autograd_fix.trace.interception import Hooks
from autograd_fix.trace.layers import Layers
from autograd_fix.trace.memory import PLAIN_TYPES, Region, Signs, region, reserve_key, storage_key
from autograd_fix.trace.ops import Op, WriteWatcher
from autograd_fix.trace.saves import Ledger, Saved, Write

MAX_SPLITS = 256
COMPILED = "`torch.compile` was off: the code was traced as it runs eagerly"
TRANSFORMED = "tensors saved inside `torch.func` transforms were not traced"


class Listener(Protocol):
    """Decides what becomes of faults. Any of these may raise, to stop the program."""

    @property
    def keeps_going(self) -> bool:
        """Whether the program goes on after a fault, and so needs right gradients."""

    def found(self, fault: Fault) -> None: ...

    def backward_ended(self) -> None: ...

    def before_update(self) -> None:
        """A backward or an optimizer step is about to start."""

    def stepped(self) -> None: ...

    def note(self, limit: str) -> None:
        """The program used something that the tracer does not see into."""


class Tracer:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._ledger = Ledger()
        self._layers = Layers()
        self._checkpoints = Checkpoints(self._watch_read, lambda: self._keeps_graph)
        self._watcher = WriteWatcher(self._before_write, self._before_split, self._checkpoints)
        self._undo = contextlib.ExitStack()
        self._backwards = 0
        self._keeps_graph = False
        self._running: Backward | None = None
        self._last_runs: dict[tuple[object, ...], int] = {}
        self._last_freeing: tuple[Site, ...] = ()
        self._run_counts: Counter[object] = Counter()
        self._is_sampled = self._looks_for_holders = False
        self._second_backward: tuple[int, Fault] | None = None
        self._splits: dict[int, object] = {}
        self._write_after_split: Write | None = None

    def start(self) -> None:
        undo, listener = self._undo, self._listener
        hooks = interception.SavedTensorHooks(
            undo, (self._pack, self._unpack), self._wrap_hooks, lambda: listener.note(TRANSFORMED)
        )

        @contextlib.contextmanager
        def watch_thread() -> Iterator[None]:
            with hooks.on_this_thread(), self._watcher.on_this_thread():
                yield

        interception.around_backward(undo, self._run_backward)
        interception.around_steps(undo, listener.before_update, self._stepped)
        interception.skip_harmless_updates(undo, lambda: bool(self._ledger.watches))
        interception.on_module_built(undo, self._layers.note_built)
        interception.on_backward_hook(undo, self._layers.note_hook)
        interception.before_data_assignment(undo, self._before_data_assignment)
        interception.before_storage_resize(undo, self._before_resize)
        interception.run_compiled_code_eagerly(undo, lambda: listener.note(COMPILED))
        interception.allow_subclasses(undo)
        self._checkpoints.intercept(undo)
        interception.in_every_thread(undo, watch_thread)

    def stop(self) -> None:
        self._undo.close()

    def read_error(self, error: BaseException | None) -> Fault | None:
        """The fault behind one of torch's own errors, raised before the tracer could see a write."""
        for link in diagnosis.runtime_errors(error):
            if self._second_backward and self._second_backward[0] == id(link):
                return self._second_backward[1]
            stack = frames.traceback_stack(link.__traceback__)
            write = self._describe(Op(id, ""), stack)
            if diagnosis.BASE_WRITTEN in str(link):  # raised at the view's next use
                write = self._write_after_split or write
            if fault := diagnosis.refused_write(link, write):
                hook = self._layers.hook(stack) if diagnosis.HOOK_VIEW in str(link) else None
                return dataclasses.replace(fault, hook=frames.place(hook)) if hook else fault
        return None

    # Saves

    def _record(self, tensor: Tensor) -> Saved:
        saved = self._watch(tensor)
        if self._checkpoints.is_busy:
            saved.checkpoint_writes = self._checkpoints.writes_if_outside(tensor)
            if stale := self._checkpoints.stale_source(tensor):
                self._report(stale, stale.uncounted, silent=True, is_read=True)
        return saved

    def _watch_read(self, tensor: Tensor, part: Region) -> Saved:
        saved = self._watch(tensor)
        saved.part, saved.reservation, saved.signs = part, reserve_key(tensor), Signs()
        saved.producer = None
        return saved

    def _watch(self, tensor: Tensor) -> Saved:
        saved = Saved()
        saved.origin = frames.origin(sys._getframe(2))
        saved.backwards_before = self._backwards
        saved.producer = self._watcher.producer(tensor)
        base = tensor._base
        saved.is_view = base is not None
        if tensor.requires_grad:
            saved.requires_grad = True
            saved.is_weight = (tensor if base is None else base).is_leaf
        if saved.is_weight:
            saved.calls = frames.users_calls(frames.live_stack(sys._getframe(2)))
        if self._looks_for_holders and self._running is None:
            self._looks_for_holders = False
            carriers.note_holders(sys._getframe(2))
        self._ledger.add(saved, tensor)
        return saved

    def _pack(self, tensor: Tensor) -> Saved:
        saved = self._record(tensor)
        saved.version = tensor._version
        node = tensor.grad_fn
        if node is None or saved.producer is None:
            saved.identity = tensor._cdata
        if node is None:
            saved.held = tensor
            return saved
        # Holding a result itself would tie it to its own node, in a cycle that nothing collects.
        saved.node_id = id(node)
        if type(tensor) in PLAIN_TYPES:
            with torch._C._DisableTorchDispatch():
                saved.held = tensor.detach()
        else:
            saved.held = tensor.detach()
        return saved

    def _unpack(self, saved: Saved) -> Tensor:
        tensor = saved.held
        assert tensor is not None
        if tensor._version != saved.version:
            self._report(saved, saved.counted_write(), silent=False)
        elif saved.uncounted is not None and saved.values_changed(tensor):
            self._report(saved, saved.uncounted, silent=True)
        return tensor if saved.copy is None else saved.copy

    def _wrap_hooks(self, hooks: Hooks, source: object) -> Hooks:
        """Under the program's own hooks torch checks nothing, so only changed values are a fault."""
        their_pack, their_unpack = hooks
        recomputes = type(source).__module__ == "torch.utils.checkpoint"

        def pack(tensor: Tensor) -> Saved:
            saved = self._record(tensor)
            saved.part, saved.reservation = region(tensor), reserve_key(tensor)
            saved.packed = their_pack(tensor)
            return saved

        def unpack(saved: Saved) -> Tensor:
            tensor = their_unpack(saved.packed)
            if saved.uncounted is None:
                return tensor
            # A hook's copy is safe, even a lossy one. A recomputation repeats the write.
            if (recomputes or storage_key(tensor) == saved.key) and saved.values_changed(tensor):
                self._report(saved, saved.uncounted, silent=True)
                return tensor if saved.copy is None else saved.copy
            return tensor

        return pack, unpack

    def _report(self, saved: Saved, write: Write | None, *, silent: bool, is_read: bool = False) -> None:
        """`is_read`: a checkpointed function has read the tensor, and the running node has not saved it."""
        node = None if is_read else torch._C._current_autograd_node()
        if silent and diagnosis.gradient_ignores_values(saved, node):
            return
        running = self._running
        backward = running or Backward(frames.nearest(frames.live_stack(sys._getframe(1))), 0, ())
        self._listener.found(diagnosis.spoiled_save(saved, write, node, backward, silent=silent))
        if running is None:  # read by hand, or after the tracer stopped
            self._listener.backward_ended()

    # Writes

    def _describe(self, op: Op, stack: Stack | None = None) -> Write:
        stack = stack or frames.live_stack(sys._getframe(1))
        steps = interception.step_depths(stack)
        if steps and not interception.runs_closure(stack[: steps[-1] + 1]):
            return Write(
                frames.nearest(stack[steps[-1] :]),
                op.name,
                in_step=True,
                calls=frames.users_calls(stack[steps[-1] :]),
            )
        site = frames.nearest(stack)
        inner = frames.below_user(stack)
        library = next(frames.sites(inner, Owner.LIBRARY), None) if len(inner) < len(stack) else None
        layer = self._layers.writer(stack)
        model = self._layers.model(stack) if library or (layer and layer.built.library) else None
        calls = frames.users_calls(stack)
        return Write(site, op.name, library, layer, collective=op.collective, calls=calls, model=model)

    def _before_write(self, op: Op, target: Tensor) -> None:
        if self._ledger.watches:
            self._ledger.before_write(
                target, lambda: self._describe(op), values=op.writes_values, copies=self._listener.keeps_going
            )
        if self._splits and storage_key(target) in self._splits and target.requires_grad:
            self._write_after_split = self._describe(op)

    def _before_resize(self, target: Tensor) -> None:
        """A storage is freed to save its memory, so it is not copied, nor when it is filled again."""
        self._ledger.before_write(
            target, lambda: self._describe(Op(id, "resize_")), values=True, copies=False
        )

    def _before_data_assignment(self, target: Tensor) -> None:
        if self._ledger.watches:
            self._ledger.before_data_assignment(
                target, lambda: self._describe(Op(id, ".data =")), copies=self._listener.keeps_going
            )

    def _before_split(self, tensor: Tensor) -> None:
        if tensor.requires_grad:
            if len(self._splits) >= MAX_SPLITS:
                self._splits.clear()
            self._splits[storage_key(tensor)] = reserve_key(tensor)

    # Backward

    def _stepped(self) -> None:
        self._looks_for_holders = self._is_sampled
        self._listener.stepped()

    def _run_backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if torch._C._current_graph_task_id() != -1:  # inside another, as for a reentrant checkpoint
            return run(*args, **kwargs)
        self._listener.before_update()
        stack = frames.live_stack(sys._getframe(1))
        calls = frames.calls(stack)
        own = frames.users_calls(stack)
        holders = functools.cache(functools.partial(carriers.holders, args[0], own))
        backward = Backward(
            frames.nearest(stack), self._last_runs.get(calls, 0), self._last_freeing, own, holders
        )
        self._run_counts[calls] += 1
        self._backwards += 1
        self._last_runs[calls] = self._backwards
        self._keeps_graph = bool(args[2] if len(args) > 2 else kwargs.get("keep_graph"))
        if not self._keeps_graph:
            self._last_freeing = own
        self._running = backward
        try:
            result = run(*args, **kwargs)
        except Exception as error:
            if diagnosis.SECOND_BACKWARD in str(error):
                self._second_backward = id(error), diagnosis.second_backward(backward)
            self._listener.backward_ended()
            raise
        finally:
            self._running = None
        self._listener.backward_ended()
        self._is_sampled = self._looks_for_holders = self._run_counts[calls] <= carriers.SAMPLED_RUNS
        if self._is_sampled:
            carriers.note_sent_backward(args[0])
        return result
