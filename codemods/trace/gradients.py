"""For `--verify`, inside the program: seed it, record its gradients, and provide the reference."""

from __future__ import annotations

import multiprocessing
import os
import random
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from autograd_fix.trace import interception
from autograd_fix.trace.interception import Hooks
from autograd_fix.trace.journal import Journal

BUCKETS = 16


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
    pending: list[Any] = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    seen, found = set(), []
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            if type(node).__name__ == "AccumulateGrad":
                found.append(node.variable)
    return found


def _is_batched(tensor: Tensor | None) -> bool:
    return tensor is not None and "Batched" in torch._C._dispatch_key_set(tensor)


def record(undo: ExitStack, journal: Journal) -> None:
    def run_and_record(run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = run(*args, **kwargs)
        if torch._C._are_functorch_transforms_active() or any(map(_is_batched, args[1])):
            return result  # its values cannot be read here, and count where they reach a later backward
        computed = [leaf.grad for leaf in leaves(args[0])] if kwargs.get("accumulate_grad") else result
        sketches = [sketch(grad) for grad in computed if grad is not None]
        process = f"{os.environ.get('RANK', '')} {multiprocessing.current_process().name}"
        journal.append("gradients", [process, sketches])
        return result

    interception.around_backward(undo, run_and_record)
