"""Run a program on real torch: as it is, or with autograd copying every tensor that it saves."""

from __future__ import annotations

import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType

import torch

_FILE = "<generated>"
_AUTOGRAD_FAULT = re.compile(
    "modified by an inplace operation|leaf Variable|is a view and|view was created in no_grad"
    "|more than one element of the written-to|don't support automatic differentiation"
)


@dataclass
class Run:
    tensors: list[tuple[str, torch.Tensor | None]] = field(default_factory=list)
    """Each is a "value" or a "gradient"."""
    error: str | None = None
    error_lines: frozenset[int] = frozenset()

    @property
    def has_autograd_fault(self) -> bool:
        return bool(self.error and _AUTOGRAD_FAULT.search(self.error))


def run(source: str) -> Run:
    namespace: dict = {"__name__": "generated_program"}
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(0)
            exec(compile(source, _FILE, "exec"), namespace)
            return Run([each for results in namespace["main"]() for each in _observe(results)])
    except Exception as error:
        lines = {line for frame, line in traceback.walk_tb(error.__traceback__) if _is_ours(frame)}
        return Run(error=f"{type(error).__name__}: {error}".splitlines()[0], error_lines=frozenset(lines))


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename == _FILE


def _observe(results: list) -> Iterator[tuple[str, torch.Tensor | None]]:
    """Backpropagate from what still has a graph, so that nothing escapes a program unused."""
    tensors = [each for each in results if isinstance(each, torch.Tensor)]
    leaves = [leaf for each in results if isinstance(each, list) for leaf in each]
    if not all(leaf.is_leaf for leaf in leaves):
        raise AssertionError("a parameter is no longer a leaf, so it gets no .grad")
    if losses := [each.sin().sum() for each in tensors if each.grad_fn]:
        sum(losses).backward()
    for module in (each for each in results if isinstance(each, torch.nn.Module)):
        tensors += [*module.parameters(), *module.buffers()]
    for tensor in leaves + tensors:
        yield "value", tensor.detach()
        yield "gradient", tensor.grad if tensor.is_leaf else None


@dataclass
class _Save:
    original: torch.Tensor
    copy: torch.Tensor
    version: int
    writers: set[int] = field(default_factory=set)


class CopyingRun:
    """The right result, and in `culprits` the lines (with their callers) that wrote to a needed save."""

    def __init__(self, source: str) -> None:
        self.culprits: set[int] = set()
        self.lines_run: set[int] = set()
        self._saves: list[_Save] = []
        self._latest: dict[int, torch.Tensor] = {}
        self._lines: set[int] = set()
        self._has_untracked_writes = ".data" in source
        previous = sys.gettrace()
        sys.settrace(self._trace)
        try:
            with torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack):
                self.result = run(source)
        finally:
            sys.settrace(previous)

    def _pack(self, tensor: torch.Tensor) -> _Save:
        save = _Save(tensor.detach(), tensor.detach().clone(), tensor._version)
        self._saves.append(save)
        return save

    def _unpack(self, save: _Save) -> torch.Tensor:
        self.culprits |= save.writers
        return save.copy

    def _trace(self, frame: FrameType, event: str, _: object) -> object:
        if not _is_ours(frame):
            return None
        for save in self._saves:
            if save.original._version != save.version or self._has_changed_unseen(save):
                save.version = save.original._version
                save.writers |= self._lines
                self._latest[id(save)] = save.original.clone()
        running = frame.f_back if event == "return" else frame
        self._lines = {line for each, line in traceback.walk_stack(running) if _is_ours(each)}
        self.lines_run |= self._lines
        return self._trace

    def _has_changed_unseen(self, save: _Save) -> bool:
        latest = self._latest.get(id(save), save.copy)
        return self._has_untracked_writes and not (save.original.equal(latest) or latest.isnan().any())


def difference(expected: Run, found: Run, tolerance: float) -> str | None:
    """What differs first, if anything. The tolerance is relative to a tensor's largest element."""
    if len(expected.tensors) != len(found.tensors):
        return "the number of results"
    pairs = sorted(zip(expected.tensors, found.tensors, strict=True), key=lambda pair: pair[0][0] != "value")
    for (kind, old), (_, new) in pairs:
        if old is None and new is None:
            continue
        if old is None or new is None:
            return "whether there is a gradient"
        if old.dtype != new.dtype:
            return "a dtype"
        if old.shape != new.shape:
            return "a shape"
        if not old.equal(new):
            scale = 1 + float(old.nan_to_num(0, 0, 0).abs().max())
            if not torch.allclose(old, new, rtol=0, atol=tolerance * scale, equal_nan=True):
                return f"a {kind}"
    return None
