"""References that share, or may share, the storage of another."""

from __future__ import annotations

import ast

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Base, Data, Grad, Kind, Layout, Origin, Precision, Restriction
from autograd_fix.analysis.state.values import Const, Items, Scalar, Value, options


def view(data: Data) -> Data:
    """It surely shares the storage. Making it reads nothing, so it is as old as what it views."""
    other = data.twin()
    other.is_view = True
    other.attributes, other.has_dimensions = None, False
    return other


def loose(m: Machine, data: Data, kind: Kind | None = None) -> Data:
    """It may share the storage, or be a copy."""
    other = view(data)
    other.grad = data.level
    other.base = Base(kind or data.kind, data.base.born)
    other.base.fresh, other.base.is_from_tensors = data.base.fresh, data.base.is_from_tensors
    other.base.is_batched, other.restriction, other.weights = data.base.is_batched, None, None
    if data.base.history and not data.detached:
        other.base.history = data.base.history
    return other


def detached(data: Data) -> Data:
    other = view(data)
    other.grad, other.node, other.detached, other.restriction = Grad.NO, None, True, None
    return other


def restricted(m: Machine, data: Data, op: str, node: Located) -> Data:
    other = view(data)
    if m.mode.recording or op == "expand":
        other.restriction = Restriction(op, m.spot(node), m.tape.tick())
    return other


def item(m: Machine, data: Data, key: object) -> Data:
    """What indexing gives when the value may be a container rather than a tensor."""
    other = loose(m, data, Kind.UNKNOWN)
    other.precision = Precision((data.precision,)) if data.kind is Kind.TENSOR else None
    if data.base.items is None:
        data.base.items = {}
    other.base = data.base.items.setdefault(key, other.base)
    other.is_item = other.is_item or data.storage.foreign_items or data.storage.origin is Origin.ARGUMENT
    if isinstance(key, int) and key >= 0:
        other.parts = (*data.parts, (data.base, key))
    return other


def iterated(m: Machine, data: Data, split: object, index: int, node: Located) -> Value:
    """One item of a loop over it, or of unpacking it."""
    if data.kind is Kind.NUMBER:
        return Scalar()
    if data.is_pieces:
        other = view(data)
        other.is_pieces, split = False, data if split is data.base else split
    elif data.kind is Kind.TENSOR and m.guards.meet(m.path, data.base.tensor_when):
        other = restricted(m, data, "iteration", node)
    elif data.kind is Kind.ARRAY:
        other = view(data)
    else:
        other = item(m, data, index if split is data.base else (split, index))
    other.parts = (*data.parts, (split, index))
    if data.kind is Kind.TENSOR:
        other.own_object = [m.frame]
    return other


def is_array_index(node: ast.expr, index: Value) -> bool:
    """Whether only an array or a tensor takes this index."""
    if isinstance(node, ast.Tuple):
        return any(
            isinstance(part, ast.Slice) or _is_axis(part) or syntax.looks_like_mask(part)
            for part in node.elts
        )
    if any(isinstance(option, Data) and option.dtype == "bool" for option in options(index)):
        return True
    return _is_axis(node) or (
        syntax.looks_like_mask(node) and not all(isinstance(o, (Scalar, Const)) for o in options(index))
    )


def _is_axis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...


def index_parts(index: Value) -> list[Value]:
    is_tuple = isinstance(index, Items) and index.type_name == "tuple" and index.rest is None
    parts = [part for _, part in index.entries] if isinstance(index, Items) and is_tuple else [index]
    return [option for part in parts for option in options(part)]


def copies(index: Value, node: ast.expr) -> bool:
    """Whether this is surely advanced indexing. An integer tensor is not enough: a 0-d one gives a view."""
    nodes = node.elts if isinstance(node, ast.Tuple) else [node]
    if any(isinstance(part, ast.Compare) for part in nodes):
        return True
    is_tuple = isinstance(index, Items) and index.type_name == "tuple"
    parts = [part for _, part in index.entries] if isinstance(index, Items) and is_tuple else [index]
    return any(all(_is_list_or_mask(option) for option in options(part)) for part in parts)


def _is_list_or_mask(part: Value) -> bool:
    if isinstance(part, Items):
        return part.type_name == "list" and all(type(item) in (Const, Scalar) for _, item in part.entries)
    return isinstance(part, Data) and (part.dtype == "bool" or part.has_dimensions)


def is_basic(index: Value) -> bool:
    return all(
        isinstance(part, (Scalar, Const)) or (isinstance(part, Data) and part.kind is Kind.NUMBER)
        for part in index_parts(index)
    )


def sliced(m: Machine, data: Data, index: Value, node: ast.expr) -> Data:
    """Indexing that is not surely a copy."""
    other = view(data) if is_basic(index) or _are_numbers(index) else loose(m, data)
    other.own_object, other.is_contiguous = [m.frame], False
    if isinstance(node, ast.Tuple) and other.layout is Layout.DENSE and not _only_adds_axes(node):
        other.layout = Layout.STRIDED
    if other.restriction is not None and other.restriction.op == "expand":
        other.restriction = None
    return other


def _are_numbers(index: Value) -> bool:
    """Unknown indices that the program also uses as plain numbers."""
    return all(
        not isinstance(part, (Data, Items))
        or (isinstance(part, Data) and part.kind is Kind.UNKNOWN and part.base.used_as_number)
        for part in index_parts(index)
    )


def _only_adds_axes(node: ast.Tuple) -> bool:
    def is_whole(part: ast.expr) -> bool:
        return isinstance(part, ast.Slice) and not (part.lower or part.upper or part.step)

    return all(is_whole(p) or (isinstance(p, ast.Constant) and p.value in (None, ...)) for p in node.elts)
