"""Arguments that an op accepts, guessed from its parameters' names and types.

Every dimension has the same size, so that a tensor fits wherever its rank does.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from tools.torch_probe.signatures import Param, Signature

SIZE = 4
_MAX_TRIES = 80

Arguments = dict[str, Any]

_INDICES = {"index", "indices", "target", "targets", "repeats", "sorter", "offsets", "input2_indices"}
_MASKS = {"mask", "condition", "key_padding_mask", "src_key_padding_mask", "tgt_key_padding_mask"}
_VECTORS = {"bias", "running_mean", "running_var", "window", "b_ih", "b_hh"}
_BY_NAME: dict[str, list[Any]] = {
    "dim": [-1, 0],
    "dim0": [0],
    "dim1": [1, 0],
    "dim2": [0],
    "axis0": [0],
    "axis1": [1],
    "source": [0],
    "destination": [1],
    "dimension": [0],
    "start": [0],
    "low": [0],
    "from": [0],
    "min": [0.3, 0],
    "max": [0.6, 1],
    "p": [0.5, 2],
    "q": [0.5, 2],
    "n_fft": [SIZE],
    "reduce": ["sum", "prod", "add"],
    "equation": ["...i,...i->..."],
    "dtype": [torch.float64],
    "device": ["cpu"],
    "normalized_shape": [[SIZE]],
    "pad": [[1, 1]],
    "padding": [0, 1],
    "train": [True],
    "training": [True],
    "kernel_size": [2],
    "output_size": [2, SIZE],
    "indexing": ["ij"],
    "unflattened_size": [(2, 2)],
}


@cache
def floats(rank: int, seed: int = 0) -> torch.Tensor:
    """Distinct values between 0 and 1. Each matrix has a heavy diagonal, so that it has an inverse."""
    values = torch.rand((SIZE,) * rank, generator=torch.Generator().manual_seed(seed)) * 0.2 + 0.05
    return values + 0.7 * torch.eye(SIZE) if rank > 1 else values * 3


@cache
def integers(rank: int) -> torch.Tensor:
    return torch.arange(SIZE).flip(0).expand((SIZE,) * rank).clone() if rank else torch.tensor(1)


def _typed(rank: int, dtype: torch.dtype, seed: int) -> torch.Tensor:
    if dtype is torch.int64:
        return integers(rank) + (1 if seed else 0)
    return floats(rank, seed) > 0.15 if dtype is torch.bool else floats(rank, seed).to(dtype)


def _tensors(param: Param, position: int, rank: int, dtype: torch.dtype) -> list[Any]:
    ranks = list(dict.fromkeys([rank, 1, 2, max(rank - 1, 0), 0]))
    if param.name in _MASKS:
        return [_typed(r, torch.bool, 0) for r in ranks]
    if position == 0:
        return [_typed(rank, dtype, 0)]
    if param.name in _VECTORS:
        return [_typed(1, dtype, position)]
    plain = [_typed(r, dtype, position) for r in ranks]
    if "pivots" in param.name:
        return [(integers(max(rank - 1, 1)) + 1).int()]
    if param.name in _INDICES:
        whole = [integers(r) for r in ranks]
        return [whole[-2], plain[0], *whole] if param.name == "target" and rank > 2 else plain[:1] + whole
    return plain


def _candidates(param: Param, position: int, rank: int, dtype: torch.dtype) -> list[Any]:
    if param.kind == "tensor":
        return _tensors(param, position, rank, dtype)
    if param.kind == "tensors":
        if param.name == "indices":
            return [[integers(1)]]
        return [[_typed(rank, dtype, seed) for seed in range(count)] for count in (2, 1)]
    if param.kind == "ints" and param.name != "normalized_shape":
        shape = [SIZE] * rank
        if param.name in ("size", "shape", "sizes", "repeats"):
            return [[2, *shape], [SIZE**rank], [2, 2], shape]
        if param.name in ("dim", "dims"):
            return [[-1], list(reversed(range(rank)))]
        named = [v if isinstance(v, list) else [v] * max(rank - 2, 1) for v in _BY_NAME.get(param.name, [])]
        return [*named, [2, 2], [1], [1, 1], [2], [1, 1, 1]]
    by_kind: dict[str, list[Any]] = {"float": [0.5, 2.0], "bool": [False, True], "str": []}
    return _BY_NAME.get(param.name, []) + by_kind.get(param.kind, [2, 1, SIZE, 0.5])


def guesses(signature: Signature, rank: int, dtype: torch.dtype, fixed: Arguments) -> Iterator[Arguments]:
    """Arguments for the required parameters, likeliest first. `fixed` overrides a guess."""
    choices = {
        param.name: [fixed[param.name]] if param.name in fixed else _candidates(param, position, rank, dtype)
        for position, param in enumerate(signature)
        if param.required or param.name in fixed
    }
    indices = itertools.islice(itertools.product(*(range(len(c)) for c in choices.values())), 5000)
    for picks in sorted(indices, key=sum)[:_MAX_TRIES]:
        yield {name: options[pick] for (name, options), pick in zip(choices.items(), picks, strict=True)}


def edge_cases(signature: Signature, arguments: Arguments) -> Iterator[Arguments]:
    """The same call with one argument changed to a value at which an op may have nothing to do."""
    first = next(iter(tensors_in(list(arguments.values()))), None)
    shape = [] if first is None else list(first.shape)
    by_kind: dict[str, list[Any]] = {
        "bool": [False, True],
        "int": [0, 1, -1, SIZE],
        "float": [0.0, 1.0],
        "number": [0, 1],
        "ints": [shape, shape[2:], [], [1] * len(shape), [0, 0]],
    }
    for param in signature:
        if param.name in ("inplace", "requires_grad"):
            continue
        values = by_kind.get(param.kind, [])
        if param.kind == "tensors" and param.name in arguments:
            values = [arguments[param.name][:1], [*arguments[param.name][:1], floats(0)]]
        elif param.name == "dtype" and first is not None:
            values = [first.dtype]
        elif param.name in ("size", "output_size") and param.kind != "ints":
            values = [shape[2:]]
        for value in values:
            yield {**arguments, param.name: value}


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: map_tensors(item, change) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, change) for item in value)
    return value


def strided(tensor: torch.Tensor) -> torch.Tensor:
    """The same values, with the dimensions stored in reverse order."""
    order = list(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)
