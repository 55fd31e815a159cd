"""Watch what a checkpointed function reads from outside its arguments.

A checkpoint runs its function again during the backward. Torch checks only the arguments, so a write to a
buffer, a weight or a closure's tensor in between gives a wrong gradient and no error. Each such tensor is
therefore entered in the ledger, like a save. It is a fault if the second forward finds it changed, and
autograd saves something that was computed from it.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import Any

import torch.utils.checkpoint
from torch import Tensor

from autograd_fix.trace.interception import replace
from autograd_fix.trace.memory import Region, copy_of, overlap, overwrite, region, storage_key
from autograd_fix.trace.ops import Op, tensors_in, written_by
from autograd_fix.trace.saves import Saved

_NON_REENTRANT = "_checkpoint_without_reentrant_generator"


class _Forward:
    """The first run of a checkpointed function. Tensors are known by the keys of their storages."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.inside = {storage_key(each) for each in arguments if isinstance(each, Tensor)}
        self.reads: dict[int, dict[Region, Saved]] = {}
        self.writes: set[int] = set()


class _Recomputation:
    def __init__(self, forward: _Forward) -> None:
        self.unchecked = {
            key: dict(reads) for key, reads in forward.reads.items() if key not in forward.writes
        }
        self.changed: dict[int, list[Saved]] = {}
        self.derived: dict[int, Saved] = {}
        """The storages that were computed from a changed tensor, each with that tensor's entry."""
        self.restore = ExitStack()

    def stale_source(self, tensor: Tensor) -> Saved | None:
        key = storage_key(tensor)
        for part, saved in self.unchecked.pop(key, {}).items():
            if saved.uncounted is not None and saved.values_changed(tensor, part):
                self.changed.setdefault(key, []).append(saved)
                if saved.copy is not None:  # the program is to keep going, on the values that it had
                    self.restore.callback(overwrite, tensor, part, copy_of(tensor, part))
        if key not in self.changed:
            return self.derived.get(key)
        shown = region(tensor)
        for saved in self.changed[key]:
            if saved.part and saved.copy is not None:
                overwrite(tensor, saved.part, saved.copy)
        return next(
            (each for each in self.changed[key] if each.part and shown and overlap(each.part, shown)), None
        )


class Checkpoints:
    def __init__(self, watch: Callable[[Tensor, Region], Saved], keeps_graph: Callable[[], bool]) -> None:
        self.is_busy = 0
        self._watch, self._keeps_graph = watch, keeps_graph
        self._thread = threading.local()

    def intercept(self, undo: ExitStack) -> None:
        module: Any = torch.utils.checkpoint
        reentrant, non_reentrant = module.CheckpointFunction, getattr(module, _NON_REENTRANT)
        run_forward, run_backward = reentrant.forward, reentrant.backward

        def forward_and_record(ctx: Any, function: Any, preserve_rng_state: bool, *args: Any) -> Any:
            ctx.autograd_fix = _Forward(args)
            with self._running(ctx.autograd_fix):
                return run_forward(ctx, function, preserve_rng_state, *args)

        def recompute_and_backward(ctx: Any, *gradients: Any) -> Any:
            forward = getattr(ctx, "autograd_fix", None) or _Forward(())
            if not self._keeps_graph():
                ctx.autograd_fix = None  # the node lives on through the optimizer's step
            with self._recomputing(forward):
                return run_backward(ctx, *gradients)

        def around_forward(function: Any, *args: Any, **kwargs: Any) -> Generator[None, None, None]:
            forward = _Forward(args)
            steps = non_reentrant(self._recomputing(forward)(function), *args, **kwargs)
            with contextlib.contextmanager(lambda: steps)(), self._running(forward):
                yield

        replace(undo, reentrant, "forward", staticmethod(forward_and_record))
        replace(undo, reentrant, "backward", staticmethod(recompute_and_backward))
        replace(undo, module, _NON_REENTRANT, around_forward)

    def _stack(self) -> list[_Forward | _Recomputation]:
        return vars(self._thread).setdefault("stack", [])  # type: ignore[no-any-return]

    @contextlib.contextmanager
    def _running(self, run: _Forward | _Recomputation) -> Iterator[None]:
        stack = self._stack()
        stack.append(run)
        self.is_busy += 1
        try:
            yield
        finally:
            self.is_busy -= 1
            stack.remove(run)

    @contextlib.contextmanager
    def _recomputing(self, forward: _Forward) -> Iterator[None]:
        run = _Recomputation(forward)
        with run.restore, self._running(run):
            yield

    def writes_if_outside(self, tensor: Tensor) -> set[int] | None:
        """What the running function writes, if it has this tensor from outside."""
        run = next(reversed(self._stack()), None)
        return run.writes if isinstance(run, _Forward) and storage_key(tensor) not in run.inside else None

    def stale_source(self, tensor: Tensor) -> Saved | None:
        """The overwritten tensor that a second forward has computed this one from."""
        found = [run.stale_source(tensor) for run in self._stack() if isinstance(run, _Recomputation)]
        return next(filter(None, found), None)

    def before_op(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Callable[[Any], None]:
        operands = [] if op.is_view else list(tensors_in([args, list(kwargs.values())]))
        written = {storage_key(each) for each in written_by(op, args, kwargs)}
        sources = [self.stale_source(each) for each in operands]
        for run in self._stack():
            if isinstance(run, _Forward):
                run.writes |= written - run.inside
                for operand in operands:
                    self._note_read(run, operand)
        return functools.partial(self._after_op, op, operands, next(filter(None, sources), None))

    def _note_read(self, run: _Forward, tensor: Tensor) -> None:
        key = storage_key(tensor)
        if key in run.inside or (part := region(tensor)) is None:
            return
        # An expanded tensor shows each element several times, and could not be written back.
        part = part._replace(shape=tuple(size if step else 1 for size, step in zip(part.shape, part.strides)))
        if part not in (reads := run.reads.setdefault(key, {})):
            reads[part] = self._watch(tensor, part)
            reads[part].checkpoint_writes = run.writes

    def _after_op(self, op: Op, operands: list[Tensor], source: Saved | None, result: Any) -> None:
        if op.is_view:
            return
        results = {storage_key(each) for each in tensors_in(result)}
        new = results - {storage_key(each) for each in operands}
        for run in self._stack():
            if isinstance(run, _Forward):
                run.inside |= new
            elif source is not None:
                run.derived.update(dict.fromkeys(results, source))
            else:
                for key in new:  # a key is used again once its storage is freed
                    run.derived.pop(key, None)


def skip(undo: ExitStack) -> None:
    """Make each checkpoint a plain call."""

    def do_nothing_around(*_: Any, **__: Any) -> Iterator[None]:
        yield

    def call(function: Callable[..., Any], _: bool, *args: Any) -> Any:
        return function(*args)

    replace(undo, torch.utils.checkpoint, _NON_REENTRANT, do_nothing_around)
    replace(undo, torch.utils.checkpoint.CheckpointFunction, "apply", staticmethod(call))
