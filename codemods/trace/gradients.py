"""Inside a rerun: seed the program, record its gradients, and provide the reference."""

from __future__ import annotations

import random
import sys
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from autograd_fix.trace import frames, interception
from autograd_fix.trace.carriers import nodes_under
from autograd_fix.trace.interception import Hooks

BUCKETS = 16
ITERATIONS = 3
_MOST_ITERATIONS = 20
"""For a backward that runs rarely or once, such as a regulariser's, the others do not wait longer."""


def seed() -> None:
    random.seed(0)
    torch.manual_seed(0)
    if numpy := sys.modules.get("numpy"):  # torch imports it where it is installed
        numpy.random.seed(0)


def copy_saved_tensors(undo: ExitStack) -> None:
    def copy(tensor: Tensor) -> Tensor:
        return tensor.detach().clone()

    def wrap(theirs: Hooks, _: object) -> Hooks:
        return lambda tensor: theirs[0](copy(tensor)), theirs[1]

    hooks = interception.SavedTensorHooks(undo, (copy, lambda tensor: tensor), wrap)
    interception.run_compiled_code_eagerly(undo, lambda: None)
    interception.in_every_thread(undo, hooks.on_this_thread)


def sketch(gradient: Tensor) -> dict[str, Any]:
    """A few sums under random signs. Two sketches lie about as far apart as their tensors do."""
    values = gradient.detach()
    values = values.to_local() if hasattr(values, "to_local") else values  # a shard
    values = values.to_dense().resolve_conj().cpu()
    values = (torch.view_as_real(values) if values.is_complex() else values).double().flatten()
    signs = torch.randint(2, values.shape, generator=torch.Generator().manual_seed(0), device="cpu") * 2 - 1
    signed = torch.nn.functional.pad(values.nan_to_num(0, 0, 0) * signs, (0, -len(values) % BUCKETS))
    return {
        "kind": [list(gradient.shape), str(gradient.dtype), int((~values.isfinite()).sum())],
        "epsilon": torch.finfo(gradient.dtype).eps,
        "sums": signed.view(-1, BUCKETS).sum(0).tolist(),
    }


def leaves(roots: Iterable[Any]) -> list[Tensor]:
    return [node.variable for node in nodes_under(roots) if type(node).__name__ == "AccumulateGrad"]


def _is_batched(tensor: Tensor | None) -> bool:
    return tensor is not None and "Batched" in torch._C._dispatch_key_set(tensor)


class _Progress:
    """Decides when a rerun has gone far enough. Each chain of calls that runs a backward counts by itself."""

    def __init__(self, last_fault: int) -> None:
        self._last_fault = last_fault
        self._runs: Counter[object] = Counter()
        self._runs_since_fault: Counter[object] = Counter()

    def is_enough_after(self, calls: object) -> bool:
        self._runs[calls] += 1
        if sum(self._runs.values()) < self._last_fault:
            return False
        self._runs_since_fault[calls] += 1
        is_round = all(self._runs[each] >= ITERATIONS for each in self._runs_since_fault)
        return is_round or self._runs_since_fault[calls] >= _MOST_ITERATIONS


def record(
    undo: ExitStack, last_fault: int, tell: Callable[[list[dict[str, Any]]], None], stop: Callable[[], None]
) -> None:
    """`tell` the sketches of each backward's gradients, and `stop` a few iterations after the fault."""
    progress = _Progress(last_fault)
    inner_leaves: list[weakref.ref[Tensor]] = []

    def run_and_record(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        # Such values cannot be read here, and count where they reach a later backward.
        is_transformed = torch._C._are_functorch_transforms_active() or any(map(_is_batched, args[1]))
        if torch._C._current_graph_task_id() != -1:  # a reentrant checkpoint's, inside another backward
            inner_leaves.extend(map(weakref.ref, [] if is_transformed else leaves(args[0])))
            return result
        computed = [] if is_transformed else result
        if kwargs.get("accumulate_grad") and not is_transformed:
            reached = [*leaves(args[0]), *(each() for each in inner_leaves)]
            computed = list({id(leaf): leaf.grad for leaf in reached if leaf is not None}.values())
        inner_leaves.clear()
        tell([sketch(grad) for grad in computed if grad is not None])
        if progress.is_enough_after(frames.calls(frames.live_stack(sys._getframe(1)))):
            stop()
        return result

    interception.around_backward(undo, run_and_record)
