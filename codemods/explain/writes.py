"""The in-place writes in a listing, and what its syntax shows of their targets."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from autograd_fix import facts
from autograd_fix.explain import nodes
from autograd_fix.explain.listing import (
    Listing,
    Statement,
    called,
    is_of_torch,
    name_of,
    operator_name,
    receiver,
)

_NO_WRITES = ("requires_grad_", "detach_", "share_memory_", "rename_")
_METADATA = ("shape", "size", "dim", "ndim", "device", "dtype", "numel")


@dataclass(frozen=True)
class Write:
    statement: Statement
    node: ast.stmt | ast.expr
    how: Literal["operator", "item", "method", "flag", "out"]
    op: str
    """Such as `div` for `/=`, and `dropout` for that layer's flag."""
    target: ast.expr | None
    """None for a layer that is built here and called elsewhere."""
    value: ast.expr | None = None
    """For a flag, its `True`."""

    @property
    def name(self) -> str:
        return name_of(self.target)

    @property
    def own_reads(self) -> list[ast.expr]:
        """The places where the value that is written reads the target's elements."""
        return reads_of(self.name, self.value) if self.value and self.how != "flag" else []


def reads_of(name: str, node: ast.AST) -> list[ast.expr]:
    """Each with its indices. Those that are copied at once are left out."""
    if isinstance(node, ast.Attribute) and node.attr in (*_METADATA, "clone"):
        return []
    if called(node).endswith("_like") or called(node) in ("len", "print"):
        return []
    if isinstance(node, ast.expr) and name and name_of(node) == name:
        return [node] if isinstance(getattr(node, "ctx", None), ast.Load) else []
    return [read for child in ast.iter_child_nodes(node) for read in reads_of(name, child)]


def spelled_in(listing: Listing) -> Iterator[Write]:
    """All that has the form of a write, whatever its target holds."""
    for statement in listing.statements:
        node = statement.node
        if isinstance(node, ast.AugAssign):
            yield Write(statement, node, "operator", operator_name(node.op), node.target, node.value)
        elif isinstance(node, ast.Assign):
            parts = (part for each in node.targets for part in getattr(each, "elts", [each]))
            if item := next((each for each in parts if isinstance(each, ast.Subscript)), None):
                yield Write(statement, node, "item", "", item, node.value)
        for call in statement.calls:
            yield from _by_call(statement, call)


def _by_call(statement: Statement, call: ast.Call) -> Iterator[Write]:
    name, keywords = called(call), {each.arg: each.value for each in call.keywords}
    layer, first = facts.layer(name), next(iter(call.args), None)
    op = layer.call if layer else facts.op(f"torch.nn.functional.{name}") if is_of_torch(call) else None
    flag = keywords.get("inplace")
    if op and op.inplace_flag is not None and op.inplace_flag < len(call.args):
        flag = call.args[op.inplace_flag]
    is_layer = name[:1].isupper()
    if isinstance(flag, ast.Constant) and flag.value is True and (op or is_layer):  # pandas has the flag too
        yield Write(statement, call, "flag", nodes.op_of(name), None if is_layer else first, flag)
    elif "out" in keywords and is_of_torch(call):
        yield Write(statement, call, "out", name, keywords["out"])
    elif name.endswith("_") and name not in _NO_WRITES and facts.op(f"Tensor.{name}"):
        target = first if is_of_torch(call) else receiver(call)
        if "init" not in name_of(call.func).split("."):  # initialisers turn autograd off
            yield Write(statement, call, "method", name[:-1], target, None if target is first else first)


def is_on_tensor(write: Write, listing: Listing) -> bool:
    """False for counters, containers, and the writes that autograd does not count."""
    at, target = write.statement, write.target
    if target is None or write.how in ("flag", "out"):
        return True
    if any(isinstance(each, ast.Attribute) and each.attr in ("data", "grad") for each in ast.walk(target)):
        return name_of(target).startswith("self.data")
    if write.how == "method":
        return True
    if isinstance(target, ast.Subscript):
        is_nested = isinstance(target.value, ast.Subscript) and not _is_key(target.slice)
        is_entry = _is_key(target.slice) or listing.is_container(write.name, at)
        if is_entry and (write.how == "item" or not listing.is_tensor(write.value, at)):
            return is_nested and isinstance(target.slice, ast.Tuple | ast.Slice)
        return True
    if listing.is_plain(target, at):  # a sum that starts from 0 is a tensor once one is added
        return listing.is_tensor(write.value, at)
    return listing.is_tensor(target, at) or not listing.is_plain(write.value, at)


def _is_key(index: ast.expr) -> bool:
    return isinstance(index, ast.JoinedStr) or (
        isinstance(index, ast.Constant) and isinstance(index.value, str)
    )


def makers(write: Write, listing: Listing) -> list[str]:
    """The ops whose results it overwrites."""
    if write.target is not None:
        return [listing.maker(write.target, write.statement)]
    for call in write.statement.calls:
        if write.node in call.args[1:]:  # in a Sequential
            return [nodes.op_of(called(call.args[call.args.index(write.node) - 1]))]
    return [
        listing.maker(call.args[0], each)
        for each in listing.statements
        for call in each.calls
        if call.args and name_of(call.func) in write.statement.assigned
    ]


def earlier_reader(write: Write, listing: Listing) -> Statement | None:
    """The last statement before it that hands the target to an op, which may have saved it."""
    origin = listing.origin(write.name, write.statement)
    for each in reversed(list(listing.between(origin, write.statement))):
        users = (part for part in each.parts if isinstance(part, ast.Call) or _is_product(part))
        if each.is_recorded and any(reads_of(write.name, user) for user in users):
            return each
    return None


def _is_product(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Add | ast.Sub)
