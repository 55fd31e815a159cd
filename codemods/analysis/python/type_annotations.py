"""What a type annotation shows of a value."""

from __future__ import annotations

import ast

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.tensors import Kind

_SCALAR_TYPES = frozenset({"int", "float", "bool", "str", "bytes", "complex", "Size", "dtype", "device"})
_CONTAINER_TYPES = frozenset(
    {"list", "dict", "set", "tuple", "sequence", "mapping", "iterable", "ordereddict", "mutablemapping"}
)
# A `float` is left out: losses and weights are often annotated so, and are tensors.
_WITHOUT_GRADIENT = _SCALAR_TYPES - {"float", "complex"}
_HOLDERS = _CONTAINER_TYPES | {"optional", "union"}


def kind_of(node: ast.expr) -> Kind:
    kinds = {_named_kind(name) for name in _type_names(node)}
    return kinds.pop() if len(kinds) == 1 else Kind.UNKNOWN


def _type_names(node: ast.expr) -> list[str]:
    if type(node) is ast.BinOp:
        return _type_names(node.left) + _type_names(node.right)
    if type(node) is ast.Constant:
        return [] if node.value is None else [str(node.value).rpartition(".")[2]]
    if type(node) is ast.Subscript:
        if syntax.last_name(node.value) not in ("Optional", "Union"):
            return _type_names(node.value)
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return [name for part in parts for name in _type_names(part)]
    return [syntax.last_name(node)]


def _named_kind(name: str) -> Kind:
    if name in _SCALAR_TYPES:
        return Kind.NUMBER
    if name.endswith("Tensor") and name[:-6] in (
        "",
        "Float",
        "Long",
        "Bool",
        "Int",
        "Half",
        "Double",
        "Byte",
    ):
        return Kind.TENSOR
    if name in ("ndarray", "NDArray", "DataFrame", "Series"):
        return Kind.ARRAY
    return Kind.CONTAINER if name.lower() in _CONTAINER_TYPES else Kind.UNKNOWN


def has_no_gradient(node: ast.expr | None) -> bool:
    """Whether it is a whole number, a text, or a container of nothing else, such as `tuple[int, int]`."""
    if isinstance(node, ast.Subscript):
        return syntax.last_name(node.value).lower() in _HOLDERS and has_no_gradient(node.slice)
    if isinstance(node, ast.Tuple):
        return all(map(has_no_gradient, node.elts))
    if isinstance(node, ast.BinOp):
        return has_no_gradient(node.left) and has_no_gradient(node.right)
    if isinstance(node, ast.Constant):
        return node.value in (None, Ellipsis)
    return node is not None and syntax.last_name(node) in _WITHOUT_GRADIENT
