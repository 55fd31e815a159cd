"""Binds a call's arguments to the operands of a torch op."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tape import Tensors
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    Arguments,
    Choice,
    Const,
    External,
    Items,
    Scalar,
    Value,
    options,
)
from autograd_fix.facts import Form, Op

_DTYPES = {"half": "float16", "float": "float32", "double": "float64", "long": "int64", "int": "int32"}
_LISTS = frozenset(
    {"tensors", "tensor_list", "indices", "hx", "data", "ndarray", "obj", "sequences", "matrices"}
)


@dataclass(slots=True)
class Operand:
    value: Value
    expression: ast.expr | None
    tensors: Tensors


Operands = dict[int, Operand]
EXTRA = 1000
"""Arguments that no parameter takes are bound from this position on."""


def operand(m: Machine, value: Value, expression: ast.expr | None) -> Operand:
    kind = type(value)
    if kind is Const or kind is Scalar:
        return Operand(value, expression, [])
    if isinstance(value, Data):
        return Operand(
            value, expression, [] if value.base.kind is Kind.NUMBER else [(m.paths.running, value)]
        )
    found = tensors_inside(m, [value])
    return Operand(
        value, expression, [(guard, data) for guard, data in found if data.kind is not Kind.NUMBER]
    )


def bind(m: Machine, op: Op, arguments: Arguments) -> Operands:
    operands: Operands = {}
    positional = len(op.params) - op.keyword_only
    if len(arguments.values) > 2 and ("value" in op.params or "alpha" in op.params):
        arguments = _with_factors_last(op, arguments)
    values = arguments.values
    if len(values) == 2 and type(listed := values[1]) is Items and op.params[0:1] == ("equation",):
        spelt = getattr(arguments.nodes.get(1), "elts", ())
        values = [values[0], *(item for _, item in listed.entries)]
        arguments = Arguments(
            values, nodes=dict(enumerate(spelt, 1)) if len(spelt) == len(values) - 1 else {}
        )
    if op.variadic and len(values) > positional:
        values = [*values[: positional - 1], m.sequence(values[positional - 1 :], "tuple")]
    for index, value in enumerate(values):
        operands[index if index < positional else EXTRA + index] = operand(
            m, value, arguments.nodes.get(index)
        )
    for name, value in arguments.keywords.items():
        position = op.position(name)
        position = 2 * EXTRA + len(operands) if position is None else position
        operands[position] = operand(m, value, arguments.nodes.get(name))
    if arguments.more_values is not None:
        operands.setdefault(len(values), operand(m, arguments.more_values, None))
    if arguments.more_keywords is not None:
        operands[3 * EXTRA] = operand(m, arguments.more_keywords, None)
    return operands


def _with_factors_last(op: Op, arguments: Arguments) -> Arguments:
    """The old signatures put them before the tensors: `x.addmm_(beta, alpha, a, b)`, `x.add(alpha, y)`."""
    tensors = len(op.forms[0].tensors)
    if op.params[1:] == ("other", "alpha") and not isinstance(arguments.values[1], Choice):
        first, factor, other = arguments.values[:3]
        is_swapped = (
            isinstance(other, Data)
            and other.kind is Kind.TENSOR
            and getattr(factor, "kind", None) is not Kind.TENSOR
        )
        nodes = {
            (0, 2, 1)[key] if key in (1, 2) and isinstance(key, int) else key: at
            for key, at in arguments.nodes.items()
        }
        return Arguments([first, other, factor], arguments.keywords, nodes) if is_swapped else arguments
    extra = len(arguments.values) - 1 - max(op.forms[0].tensors)
    if (
        extra <= 0
        or extra > op.keyword_only
        or not all(isinstance(each, (Data, Choice)) for each in arguments.values[-(tensors - 1) :])
    ):
        return arguments
    order = [0, *range(1 + extra, len(arguments.values))]
    nodes = {new: arguments.nodes[old] for new, old in enumerate(order) if old in arguments.nodes}
    return Arguments([arguments.values[old] for old in order], arguments.keywords, nodes)


def choose_form(op: Op, operands: Operands) -> Form:
    if len(op.forms) == 1:
        return op.forms[0]
    best, best_score = op.forms[-1], -EXTRA
    for form in op.forms:
        score = 0
        if form.requires is not None:
            required = operands.get(op.position(form.requires) or 0)
            if required is None or (isinstance(required.value, Const) and required.value.value is None):
                continue
            score = 1
        for position in form.tensors:
            given = operands.get(position)
            if given is None or not given.tensors:
                score -= 8
            elif has_a_tensor(given.tensors):
                score += 4
            else:
                score += -1 if op.params[position] == "dim" and _is_named_dim(given) else 2
        if score > best_score:
            best, best_score = form, score
    return best


def has_a_tensor(tensors: Tensors) -> bool:
    for _, data in tensors:  # noqa: SIM110 (a generator takes four times as long)
        if data.base.kind is Kind.TENSOR:
            return True
    return False


def _is_named_dim(given: Operand) -> bool:
    return given.expression is not None and syntax.mentions(given.expression, "dim", "axis")


def show_tensors(m: Machine, op: Op, operands: Operands) -> None:
    """Being passed to torch shows a tensor, where nothing else would be accepted."""
    if not m.stack.frame.module.trusts_usage:
        return
    for position, given in operands.items():
        if not 0 <= position < len(op.params) or not given.tensors or (position and op.pointwise):
            continue
        if type(given.value) is Data and given.value.base.kind is not Kind.UNKNOWN:
            continue
        if all(position in form.tensors for form in op.forms):
            is_list = op.params[position] in _LISTS
            direct = options(given.value)
            for _, data in given.tensors:
                if not (is_list and data in direct):
                    data.show(Kind.TENSOR)


def named(op: Op, operands: Operands, name: str) -> Value | None:
    given = operands.get(op.params.index(name)) if name in op.params else None
    return None if given is None else given.value


def dtype_of(value: Value | None) -> str | None:
    """`torch.float16` and its spellings, as text."""
    if not isinstance(value, External):
        return None
    name = value.name.removeprefix("torch.")
    if name == value.name:
        return {"float": "float64", "int": "int64", "bool": "bool"}.get(name)
    name = name.rpartition(".")[2].removesuffix("Tensor").lower()
    name = _DTYPES.get(name, name)
    return name if name.startswith(("float", "bfloat", "int", "uint", "bool", "complex")) else None


def is_integral(dtype: str | None) -> bool:
    return dtype is not None and dtype.startswith(("int", "uint", "bool"))
