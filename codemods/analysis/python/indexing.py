"""Reads `owner[index]`."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import cache

from autograd_fix import facts
from autograd_fix.analysis.autograd import op_calls
from autograd_fix.analysis.python import classes, containers, following, functions, lineage, registry
from autograd_fix.analysis.python.containers import Slice
from autograd_fix.analysis.state import views
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import read_all
from autograd_fix.analysis.state.tensors import Data, Kind, Origin
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    Instance,
    Items,
    Scalar,
    Table,
    Value,
)


def evaluate_slice(m: Machine, node: ast.Slice) -> Value:
    bounds = [NONE if part is None else m.evaluate(part) for part in (node.lower, node.upper, node.step)]
    for _, data in read_all(m, bounds, node):
        data.base.used_as_number = True
    return Slice(bounds)


def is_text(index: Value) -> bool:
    return isinstance(index, Const) and isinstance(index.value, str)


def is_array(m: Machine, data: Data, index: Value, node: ast.Subscript) -> bool:
    """Whether this indexes a tensor or an array, and not a container."""
    if data.kind is Kind.UNKNOWN and not is_text(index):
        module = m.frame.module
        if node in m.plan.tensor_owners:
            data.show(Kind.TENSOR)
        elif views.is_array_index(node.slice, index):
            data.base.arithmetic = True
            if module.trusts_usage and not module.uses_numpy:
                data.base.indexed_as_tensor = True
            return True
    return data.kind in (Kind.TENSOR, Kind.ARRAY) and not is_text(index)


def item(m: Machine, owner: Value, index: Value, node: ast.Subscript) -> Value:
    if isinstance(owner, Choice):
        return m.each(owner.without_none(), lambda option: item(m, option, index, node))
    if isinstance(owner, Data):
        return _of_data(m, owner, index, node)
    if isinstance(owner, Items):
        return containers.item_at(m, owner, index, node)
    if isinstance(owner, Table):
        return m.each(index, lambda key: containers.value_at(m, owner, key, None, node))
    if isinstance(owner, Instance):
        return _of_instance(m, owner, index, node)
    return Scalar() if isinstance(owner, (Scalar, Const)) else m.fresh(origin=Origin.STATE)


def _of_instance(m: Machine, owner: Instance, index: Value, node: ast.Subscript) -> Value:
    if following.needs_building(m, owner):
        classes.build(m, owner)
    own = lineage.method(m, owner.cls, "__getitem__")
    if isinstance(index, Const) and isinstance(index.value, str) and index.value in owner.attributes:
        return m.narrow(owner.attributes[index.value])
    if owner.children is not None and (own is None or not owner.is_module):
        return registry.behaviour(owner.native).item(m, owner, index, node) or containers.entry(
            m, owner.children, index, node
        )
    return m.lost() if own is None else functions.call(m, own, Arguments([owner, index]), node)


def memo_key(index: Value) -> str:
    return f"[{index.value!r}]" if isinstance(index, Const) else f"[#{id(index)}]"


@cache
def _copying_getitem() -> facts.Op:
    op = facts.op("Tensor.__getitem__")
    assert op is not None
    return replace(op, aliasing="fresh")


def _of_data(m: Machine, data: Data, index: Value, node: ast.Subscript) -> Value:
    if data.kind is Kind.NUMBER:
        return Scalar()
    is_shaped = data.base.has_shape and data.kind is Kind.UNKNOWN and not is_text(index)
    if not (is_array(m, data, index, node) or is_shaped):
        read_all(m, [index], node)
        if data.attributes is not None and memo_key(index) in data.attributes:
            return m.narrow(data.attributes[memo_key(index)])
        return views.item(m, data, containers.key_of(index))
    if views.is_basic(index):
        return views.sliced(m, data, index, node.slice)
    op = facts.op("Tensor.__getitem__")
    assert op is not None
    call = op_calls.prepare(
        m, "Tensor.__getitem__", op, Arguments([data, index], nodes={0: node.value, 1: node.slice}), node
    )
    call.operands[1].tensors = [pair for pair in call.operands[1].tensors if pair[1].kind is Kind.TENSOR]
    read_all(m, [index], node)
    if not views.copies(index, node.slice):
        if not call.operands[1].tensors:
            return views.sliced(m, data, index, node.slice)
        return op_calls.compute(m, call)
    call.op = _copying_getitem()
    result = op_calls.compute(m, call)
    if isinstance(result, Data):
        result.base.kind, result.base.operands, result.dtype = data.kind, (data.base,), data.dtype
        result.base.arithmetic = True
    return result
