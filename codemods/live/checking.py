"""Runs a model on example inputs and compares what it computes, without leaving a trace on the model."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map

if TYPE_CHECKING:
    from autograd_fix.live.proving import Change

_TOLERANCE = 1e-5

Results = list[Tensor | None]


class Example:
    """The model's outputs, buffers and gradients, in training and in evaluation."""

    def __init__(self, model: nn.Module, inputs: object) -> None:
        self._model, self._inputs = model, inputs
        self._lines: set[tuple[str, int]] = set()
        self._layers: set[int] = set()
        self._expected: dict[bool, Results] = {}
        try:
            self._record(model.training)
        except Exception as error:
            raise ValueError(f"the model fails on example_inputs before any change: {error}") from error
        with contextlib.suppress(Exception):  # batch norm cannot train on one sample, for one
            self._record(not model.training)

    def reaches(self, change: Change) -> bool:
        if change.flag is not None:
            return id(change.flag[0]) in self._layers
        return all((str(edit.path), edit.span.line) in self._lines for edit in change.edits)

    def agrees(self) -> bool:
        try:
            return all(_are_equal(self._results(mode), wanted) for mode, wanted in self._expected.items())
        except Exception:
            return False

    def _record(self, is_training: bool) -> None:
        lines, layers, previous = set[tuple[str, int]](), set[int](), sys.gettrace()

        def note(frame: FrameType, event: str, _: object) -> Any:
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            if event == "call" and frame.f_code.co_name == "forward":
                layers.add(id(frame.f_locals.get("self")))
            return note

        sys.settrace(note)
        try:
            self._expected[is_training] = self._results(is_training)
        finally:
            sys.settrace(previous)
        self._lines |= lines
        self._layers |= layers

    def _results(self, is_training: bool) -> Results:
        leaves: list[Tensor] = [each for each in self._model.parameters() if each.requires_grad]

        def copied(value: object) -> object:
            if not isinstance(value, Tensor) or not value.is_floating_point():
                return value.clone() if isinstance(value, Tensor) else value
            leaves.append(value.detach().requires_grad_())
            return leaves[-1].clone()

        # With copies of what it saves, a model that has a fault gives the gradients as written.
        copying = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved)
        with self._undone(is_training), torch.enable_grad(), copying:
            inputs = tree_map(
                copied, dict(self._inputs) if isinstance(self._inputs, Mapping) else self._inputs
            )
            if isinstance(inputs, dict):
                output = self._model(**inputs)
            else:
                output = self._model(*inputs) if isinstance(inputs, (tuple, list)) else self._model(inputs)
            outputs = [each for each in tree_flatten(output)[0] if isinstance(each, Tensor)]
            if not outputs:
                raise ValueError("it returns no tensor that could be compared")
            losses = [(each * torch.rand_like(each)).sum() for each in outputs if each.requires_grad]
            gradients = torch.autograd.grad(losses, leaves, allow_unused=True) if losses and leaves else ()
            return [*(each.detach().clone() for each in (*outputs, *self._model.buffers())), *gradients]

    @contextlib.contextmanager
    def _undone(self, is_training: bool) -> Iterator[None]:
        """Seed the block, and afterwards restore the generators, the modes and the running statistics."""
        modes = [(layer, layer.training, dict(layer._buffers)) for layer in self._model.modules()]
        devices = {each.device.index for each in self._model.parameters() if each.is_cuda}
        with torch.random.fork_rng(devices=sorted(devices)):
            torch.default_generator.manual_seed(0)
            for index in devices:
                torch.cuda.default_generators[index].manual_seed(0)
            try:
                for layer, _, buffers in modes:
                    layer.training = is_training
                    layer._buffers.update(
                        {name: each.clone() for name, each in buffers.items() if each is not None}
                    )
                yield
            finally:
                for layer, was_training, buffers in modes:
                    layer.training = was_training
                    layer._buffers.update(buffers)


def _are_equal(found: Results, expected: Results) -> bool:
    largest = max(
        (
            float(each.abs().max())
            for each in expected
            if each is not None and each.is_floating_point() and each.numel()
        ),
        default=0.0,
    )
    return len(found) == len(expected) and all(
        _is_close(a, b, largest) for a, b in zip(found, expected, strict=True)
    )


def _is_close(found: Tensor | None, expected: Tensor | None, largest: float) -> bool:
    """A gradient that is zero but for rounding is judged by the `largest` of all values."""
    if found is None or expected is None:
        return found is expected
    if (found.dtype, found.shape) != (expected.dtype, expected.shape) or not expected.is_floating_point():
        return found.dtype == expected.dtype and torch.equal(found, expected)
    epsilon = torch.finfo(expected.dtype).eps
    a, b = found.to_dense().double().nan_to_num(), expected.to_dense().double().nan_to_num()
    return (
        float((a - b).norm()) <= max(_TOLERANCE, 2 * epsilon) * float(b.norm()) + min(epsilon, 1e-7) * largest
    )
