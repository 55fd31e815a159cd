"""Experiments on one call: what it returns, saves, aliases and writes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch

from autograd_fix.facts.model import RESULT, WEIGHT, Aliasing, Form, Returns
from tools.torch_probe.samples import Arguments, map_tensors, strided, tensors_in

_DTYPES = (
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.complex32,
    torch.complex64,
    torch.complex128,
)


@dataclass(frozen=True)
class Run:
    operands: dict[int, list[torch.Tensor]]
    result: Any

    @property
    def outputs(self) -> list[torch.Tensor]:
        return tensors_in(self.result)


@dataclass(frozen=True)
class Call:
    function: Callable[[Arguments], Any]
    arguments: Arguments
    positions: Mapping[str, int]
    weights: Sequence[torch.Tensor] = ()

    @property
    def tensors(self) -> dict[int, str]:
        return {self.positions[name]: name for name, value in self.arguments.items() if tensors_in(value)}

    def run(self, needing: int | None = None, leaf: bool = False) -> Run | None:
        """Call on copies of the arguments, of which one may need gradient. None if torch refuses."""
        arguments = {}
        for name, value in self.arguments.items():
            track = _leaf if leaf else _tracked
            arguments[name] = map_tensors(value, track if self.positions[name] == needing else torch.clone)
        for weight in self.weights:
            weight.requires_grad_(needing == WEIGHT)
        torch.default_generator.manual_seed(0)
        try:
            result = self.function(arguments)
        except Exception:
            return None
        operands = {position: tensors_in(arguments[name]) for position, name in self.tensors.items()}
        return Run({**operands, WEIGHT: list(self.weights)} if self.weights else operands, result)

    def changed(self, change: Callable[[torch.Tensor], torch.Tensor], only: int | None = None) -> Call:
        arguments = {
            name: map_tensors(value, change) if only in (None, self.positions[name]) else value
            for name, value in self.arguments.items()
        }
        return replace(self, arguments=arguments)

    def cast(self, dtype: torch.dtype) -> Call:
        return self.changed(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def _leaf(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone().requires_grad_(tensor.is_floating_point() or tensor.is_complex())


def _tracked(tensor: torch.Tensor) -> torch.Tensor:
    return _leaf(tensor).clone()


def returns(result: Any) -> tuple[Returns, int]:
    if isinstance(result, torch.Tensor):
        return "tensor", 1
    if isinstance(result, bool | int | float | complex | torch.Size):
        return "number", 1
    if isinstance(result, tuple | list) and tensors_in(result):
        return "tuple", len(result)
    return "other", 1


def _backward_fails(call: Call, needing: int, overwritten: int, output: int = 0) -> bool:
    run = call.run(needing)
    if run is None:
        return False
    outputs = run.outputs or run.operands.get(0, [])
    try:
        loss = sum(output.sum().real for output in outputs if output.requires_grad)
        torch.autograd.graph.increment_version(
            outputs[output : output + 1] if overwritten == RESULT else run.operands[overwritten]
        )
        torch.autograd.backward(loss)  # type: ignore[arg-type]
    except Exception as error:
        return "modified by an inplace operation" in str(error)
    return False


def form(call: Call) -> Form:
    """Make each operand in turn need gradient, overwrite each tensor in turn, and see what raises."""
    plain = call.run()
    assert plain is not None
    kind, count = returns(plain.result)
    target = next((p for p, tensors in plain.operands.items() if tensors[0] is plain.result), None)
    flows, differentiable = set(), set()
    saves: dict[int, set[int]] = {}
    for needing in plain.operands:
        run = call.run(needing)
        if run is None:
            continue
        results = run.result if kind == "tuple" else [run.result]
        tracked = {i for i, item in enumerate(results) if any(t.requires_grad for t in tensors_in(item))}
        # An item assignment returns nothing: its target joins the graph.
        assigns = run.result is None and written(call) == {0} and run.operands[0][0].requires_grad
        if not tracked and not assigns:
            continue
        flows.add(needing)
        differentiable |= tracked
        for kept in (RESULT, *plain.operands):
            if kept != target and not (assigns and kept == 0) and _backward_fails(call, needing, kept):
                saves.setdefault(kept, set()).add(needing)
    copied = [
        kept
        for kept, needing in saves.items()
        if kept >= 0 and not _backward_fails(call.changed(strided, only=kept), min(needing), kept)
    ]
    is_flat = kind == "tuple" and len(plain.outputs) == count
    later = differentiable - {0} if is_flat else set()
    return Form(
        saved_outputs=frozenset(
            output for output in later if all(_backward_fails(call, each, RESULT, output) for each in flows)
        ),
        fields=tuple(getattr(plain.result, "__match_args__", ())),
        tensors=frozenset(call.tensors),
        returns=kind,
        outputs=count,
        differentiable_outputs=frozenset(differentiable),
        flows=frozenset(flows),
        saves=tuple((kept, frozenset(needing)) for kept, needing in sorted(saves.items())),
        copied_if_strided=frozenset(copied),
    )


def common(forms: Sequence[Form]) -> Form:
    """What holds for every sample of one form: a save counts only if each of them shows it."""
    first = forms[0]
    saves = {kept: set(needing) for kept, needing in first.saves}
    for other in forms[1:]:
        for kept, needing in saves.items():
            needing -= other.flows - dict(other.saves).get(kept, frozenset())
    varies = first.returns == "tuple" and any(other.outputs != first.outputs for other in forms)
    return replace(
        first,
        returns="tensors" if varies else first.returns,
        saved_outputs=first.saved_outputs.intersection(*(other.saved_outputs for other in forms)),
        flows=frozenset().union(*(other.flows for other in forms)),
        differentiable_outputs=frozenset().union(*(other.differentiable_outputs for other in forms)),
        saves=tuple((kept, frozenset(needing)) for kept, needing in saves.items() if needing),
        copied_if_strided=frozenset(k for other in forms for k in other.copied_if_strided if saves.get(k)),
    )


def written(call: Call) -> set[int]:
    versions: dict[int, list[int]] = {}

    def watch(arguments: Arguments) -> Any:
        versions.update({p: [t._version for t in tensors_in(arguments[n])] for p, n in call.tensors.items()})
        return call.function(arguments)

    run = replace(call, function=watch).run()
    if run is None:
        return set()
    return {p for p, before in versions.items() if before != [t._version for t in run.operands[p]]}


def _storages(tensors: Iterable[torch.Tensor]) -> set[int]:
    found = set()
    for tensor in tensors:
        if tensor.is_mkldnn or tensor.is_nested:
            continue
        if tensor.layout is not torch.strided:
            tensor = tensor._values() if tensor.is_sparse else tensor.values()
        found.add(tensor.untyped_storage()._cdata)
    return found


def shared(run: Run) -> set[int]:
    """The operands whose storage the result shares."""
    storages = _storages(run.outputs)
    return {position for position, tensors in run.operands.items() if storages & _storages(tensors)}


def aliasing(calls: Sequence[Call], edge_cases: Iterable[Call]) -> tuple[Aliasing, tuple[int, ...]]:
    """`fresh` only if no call, in any layout or dtype, returns an operand's storage."""
    variants = [*calls, *(call.changed(strided) for call in calls), *edge_cases]
    variants += [calls[0].cast(dtype) for dtype in _DTYPES]
    runs = [run for call in variants if (run := call.run()) is not None and run.outputs]
    sharing = [shared(run) - {WEIGHT} for run in runs]
    operands = tuple(sorted(set().union(*sharing)))
    if not operands:
        return "fresh", (0,)
    if not all(sharing):
        return "maybe", operands
    if all(run.result is run.operands.get(operands[0], [None])[0] for run in runs):
        return "self", operands
    tracked = calls[0].run(operands[0])
    if tracked is not None and tracked.operands[operands[0]][0].requires_grad:
        if not tracked.outputs[0].requires_grad:
            return "detach", operands
        if _refuses_writes(tracked.outputs[0]):
            return "multi", operands
    firsts = [run.outputs[0] for run in runs]
    if any(t.layout is torch.strided and torch._debug_has_internal_overlap(t) == 1 for t in firsts):
        return "expand", operands
    return "view", operands


def _refuses_writes(tensor: torch.Tensor) -> bool:
    try:
        tensor.mul_(1)
    except RuntimeError as error:
        return "multiple views" in str(error)
    return False


def fixed_dtype(call: Call) -> str | None:
    """The result's dtype, if it stays the same when the operands' dtype changes."""
    if call.weights:
        return None
    operands = tensors_in(list(call.arguments.values()))
    if any(tensor.is_floating_point() for tensor in operands):
        other = call.cast(torch.float64)
    elif operands:
        other = call.changed(lambda t: t.to(torch.complex128 if t.is_complex() else torch.int32))
    else:
        return None
    runs = [call.run(), other.run()]
    dtypes = [run.result.dtype for run in runs if run and isinstance(run.result, torch.Tensor)]
    return str(dtypes[0]).removeprefix("torch.") if len(dtypes) == 2 and dtypes[0] == dtypes[1] else None


def _is_permuted(run: Run | None) -> bool:
    if run is None or not run.outputs or run.outputs[0].layout is not torch.strided:
        return False
    result = run.outputs[0]
    strides = [
        stride for stride, size in zip(result.stride(), result.shape, strict=True) if size > 1 and stride
    ]
    return strides != sorted(strides, reverse=True)


def layout(calls: Sequence[Call]) -> Literal["keeps", "contiguous", "permutes"]:
    if any(_is_permuted(call.run()) for call in calls):
        return "permutes"
    kept = any(_is_permuted(call.changed(strided, only=0).run()) for call in calls)
    return "keeps" if kept else "contiguous"


def same(left: Any, right: Any) -> bool:
    if not (isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor)):
        return False
    if (left.shape, left.dtype, left.layout) != (right.shape, right.dtype, right.layout) or left.is_quantized:
        return False
    return left.layout is torch.strided and bool(((left == right) | (left.isnan() & right.isnan())).all())


def is_pointwise(call: Call) -> bool:
    """Whether moving the operands' elements moves the result's in the same way, and nothing else does."""
    operands = tensors_in(list(call.arguments.values()))
    run = call.run()
    if run is None or not operands or operands[0].dim() < 2 or not isinstance(run.result, torch.Tensor):
        return False
    shape = operands[0].shape
    if run.result.shape != shape or run.result.layout is not torch.strided or run.result.is_quantized:
        return False
    order = torch.randperm(shape.numel(), generator=torch.Generator().manual_seed(0))

    def shuffle(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.flatten()[order].view(shape) if tensor.shape == shape else tensor

    moved = call.changed(shuffle).run()
    return moved is not None and torch.allclose(moved.result, shuffle(run.result), equal_nan=True)
