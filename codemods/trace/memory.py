"""Which memory a tensor covers, and whether what it holds has changed."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Region(NamedTuple):
    """The elements of a storage that a strided tensor shows."""

    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides))


def storage_key(tensor: Tensor) -> int:
    """Equal for the tensors that share a storage, for as long as it lives."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except RuntimeError:  # sparse and other tensors with no storage of their own
        return int(tensor._cdata)


def reserve_key(tensor: Tensor) -> object:
    """While this lives no other storage gets the tensor's key, though its memory may be freed."""
    try:
        return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]
    except RuntimeError:
        return None


def region(tensor: Tensor) -> Region | None:
    """None for a tensor whose memory cannot be read directly."""
    wraps_others = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    if wraps_others or tensor.layout != torch.strided or tensor.is_meta:
        return None
    if tensor.is_nested or tensor.is_quantized or not tensor.numel():
        return None
    offset = int(tensor.storage_offset())
    return Region(tensor.dtype, offset, tuple(tensor.shape), tensor.stride(), tensor.element_size())


@functools.lru_cache(maxsize=1024)
def overlap(a: Region, b: Region) -> bool:
    """Whether two regions of one storage share an element. Interleaved ones, as in a GRU, do not."""
    if a.end * a.width <= b.offset * b.width or b.end * b.width <= a.offset * a.width:
        return False
    if a.width != b.width or a.offset == b.offset:
        return True
    start = min(a.offset, b.offset)
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        marks = torch.zeros(max(a.end, b.end) - start, dtype=torch.bool, device="cpu")
        marks.as_strided(a.shape, a.strides, a.offset - start).fill_(True)
        return bool(marks.as_strided(b.shape, b.strides, b.offset - start).any())


def fingerprint(tensor: Tensor, part: Region | None, signs_only: bool = False) -> int | None:
    """A checksum of a region of the tensor's storage. A copy would cost the memory of the weights."""
    if part is None:
        return None
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        if tensor.untyped_storage().nbytes() < part.end * part.width:
            return None
        values = _showing(tensor, part).contiguous().view(-1)
        values = values > 0 if signs_only else values
        bits = values.as_strided(values.shape, (1,)).view(_INTEGERS[min(values.element_size(), 8)])
        running = bits.cumsum(0, dtype=torch.int64)
        # Mixing keeps changes to high bits alone, such as two flipped signs, from cancelling out.
        return int((running ^ (running >> 29)).sum())


def _showing(tensor: Tensor, part: Region) -> Tensor:
    """A region of the tensor's storage, with a version counter of its own."""
    values = torch.empty(0, dtype=part.dtype, device=tensor.device)
    return values.set_(tensor.untyped_storage(), part.offset, part.shape, part.strides)


def copy_of(tensor: Tensor, part: Region | None = None) -> Tensor:
    """Of the tensor, or of a region of its storage."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return tensor.detach().clone()
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return (tensor.detach() if part is None else _showing(tensor, part)).clone()


def overwrite(tensor: Tensor, part: Region, values: Tensor) -> None:
    """Set a region of the tensor's storage, unseen by autograd and by the tracer."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        _showing(tensor, part).copy_(values)


class Signs(NamedTuple):
    """Torch conjugates and negates lazily: such a view shows other values than its memory holds."""

    is_conj: bool = False
    is_neg: bool = False

    def applied_to(self, memory: Tensor) -> Tensor:
        with torch._C._DisableTorchDispatch():
            shown = memory.conj() if self.is_conj else memory
            return torch._neg_view(shown) if self.is_neg else shown
