"""The dispatch mode, which sees each op below autograd and tells the tracer of those that write."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

sequence_number = torch._C._autograd._get_sequence_nr
"""Goes up with each node that autograd makes on this thread."""
_READ_STATISTICS = ("backward", "no_training", "no_update", "functional")


class Op(NamedTuple):
    call: Callable[..., Any]
    name: str
    written: tuple[tuple[int, str], ...] = ()
    """The positions and names of the arguments that the op writes."""
    writes_values: bool = True
    collective: bool = False
    splits: bool = False
    is_view: bool = False
    only_if: int | None = None
    """The position of a flag without which the op writes nothing."""


def describe(func: Any) -> Op:
    schema = getattr(func, "_schema", None)
    if schema is None:  # a higher-order op, such as `cond`
        return Op(func, func.name())
    namespace, _, name = schema.name.partition("::")
    arguments = list(enumerate(schema.arguments))
    if namespace == "c10d":  # their schemas declare no write
        written = ((0, arguments[0][1].name),) if name.endswith("_") else ()
        return Op(func, name.strip("_"), written, collective=True)
    statistics = tuple((at, a.name) for at, a in arguments if a.name in ("running_mean", "running_var"))
    if statistics and "batch_norm" in name and not name.endswith(_READ_STATISTICS):
        training = next((at for at, a in arguments if a.name == "training"), None)
        return Op(func, name, statistics, only_if=training)  # most of their schemas declare no write
    if namespace == "aten":  # any other is the op's own scratch, which it saves first: RReLU's noise
        arguments = [(at, argument) for at, argument in arguments if at == 0 or argument.kwarg_only]
    return Op(
        func._op if namespace == "aten" else func,
        name,
        tuple((at, a.name) for at, a in arguments if a.alias_info and a.alias_info.is_write),
        writes_values=torch.Tag.inplace_view not in func.tags and name != "record_stream",
        collective=namespace.startswith("_c10d"),
        splits=name in ("split", "split_with_sizes", "unbind"),
        is_view=any(a.alias_info and not a.alias_info.is_write for a in schema.returns),
    )


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def written_by(op: Op, args: Any, kwargs: dict[str, Any]) -> Iterator[Tensor]:
    if op.only_if is None or args[op.only_if]:
        for position, name in op.written:
            yield from tensors_in(args[position] if position < len(args) else kwargs.get(name))


class Observer(Protocol):
    """Is shown every op while it is busy."""

    is_busy: int

    def before_op(self, op: Op, args: Any, kwargs: dict[str, Any]) -> Callable[[Any], None]:
        """Returns what to call with the op's result."""


class WriteWatcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self, on_write: Callable[[Op, Tensor], None], on_split: Callable[[Tensor], None], observer: Observer
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._on_write, self._on_split, self._observer = on_write, on_split, observer
        self._ops: dict[int, Op] = {}
        self._kept: list[object] = []  # so that the ids above stay unique
        self._last: tuple[Op | None, int, int | list[int]] = (None, 0, 0)

    @contextlib.contextmanager
    def on_this_thread(self) -> Iterator[None]:
        """`with self:` also sets global flags, which a thread that outlives the trace would leave set."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled under the tracer, and the guard costs time on every op

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op = self._ops.get(id(func))
        if op is None:
            op = self._ops[id(func)] = describe(func)
            self._kept.append(func)
        after = self._observer.before_op(op, args, kwargs or {}) if self._observer.is_busy else None
        if op.written:
            self._announce(op, args, kwargs or {})
        elif op.splits:
            self._on_split(args[0])
        result = op.call(*args, **kwargs) if kwargs else op.call(*args)
        if after is not None:
            after(result)
        self._last = op, sequence_number(), list(map(id, result)) if type(result) is tuple else id(result)
        return result

    def _announce(self, op: Op, args: Any, kwargs: dict[str, Any]) -> None:
        for target in written_by(op, args, kwargs):
            self._on_write(op, target)
            # These ops count their writes in their kernels, which under a mode counts nothing.
            if op.name.startswith("_foreach_") and not target.is_inference():
                torch.autograd.graph.increment_version(target)

    def producer(self, tensor: Tensor) -> str | None:
        """The op that just ran, if it is saving this tensor as its result.

        Operands are saved after the op's node is made and before it runs; results, after it runs.
        """
        op, nodes, results = self._last
        if op is None or not (id(tensor) in results if type(results) is list else id(tensor) == results):
            return None
        if nodes == sequence_number():
            return op.name
        if op.written and tensor._base is not None and tensor.grad_fn is not None:
            # A write to a view makes more nodes afterwards, of which the view's own is the last.
            return op.name if tensor.grad_fn._sequence_nr() == sequence_number() - 1 else None
        return None
