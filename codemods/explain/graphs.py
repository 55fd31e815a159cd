"""Which assignments each backward in a listing reaches, by the names that they read."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from autograd_fix import facts
from autograd_fix.explain.guesses import Cure, Guess
from autograd_fix.explain.listing import (
    Listing,
    Statement,
    called,
    is_of_torch,
    name_of,
    receiver,
)
from autograd_fix.rules import Rule

_CUTS = ("detach", "detach_", "item", "data", "numpy", "tolist", "argmax", "shape", "size", "sample")


@dataclass(frozen=True)
class Backward:
    statement: Statement
    call: ast.Call
    loss: ast.expr
    sources: frozenset[Statement]
    """The earlier assignments whose graphs the loss continues."""
    inputs: frozenset[str]
    """All the names that it and they read."""


def flowing(node: ast.AST | None) -> set[str]:
    """The names from which gradient can flow into a value."""
    if node is None or (isinstance(node, ast.Attribute) and node.attr in _CUTS):
        return set()
    if called(node) in ("float", "int", "len") and isinstance(getattr(node, "func", None), ast.Name):
        return set()
    own = {name_of(node)} - {""} if isinstance(node, ast.Name | ast.Attribute) else set()
    return own.union(*map(flowing, ast.iter_child_nodes(node)))


def reads(statement: Statement) -> set[str]:
    return flowing(statement.value) | set(statement.assigned if is_sum(statement) else ())


def is_sum(statement: Statement) -> bool:
    return isinstance(statement.node, ast.AugAssign)


def backwards_in(listing: Listing, statements: list[Statement]) -> Iterator[Backward]:
    graphs: dict[str, frozenset[Statement]] = {}

    def behind(names: set[str]) -> frozenset[Statement]:
        return frozenset().union(*(graphs.get(name, ()) for name in names))

    for statement in statements:
        for call in statement.calls:
            owner = receiver(call)
            if called(call) == "backward" and owner is not None:
                # As in `accelerator.backward(loss)`.
                is_helper = call.args and name_of(owner) and name_of(owner) not in graphs
                loss = call.args[0] if is_helper else owner
                sources = behind(flowing(loss))
                inputs = flowing(loss).union(*map(reads, sources))
                yield Backward(statement, call, loss, sources, frozenset(inputs))
        is_live = statement.is_recorded and not isinstance(statement.node, ast.For)
        is_live = is_live and bool(reads(statement)) and not listing.is_plain(statement.value, statement, 0)
        graph = behind(reads(statement)) | {statement} if is_live or is_sum(statement) else frozenset()
        graphs.update(dict.fromkeys(statement.assigned, graph))


def models_run_by(statement: Statement) -> list[ast.Call]:
    """The calls that may be forwards: those that are not torch's, Python's or a tensor's."""
    return [
        call
        for call in statement.calls
        if name_of(call.func) and (call.args or call.keywords) and not is_of_torch(call)
        if not (facts.op(f"Tensor.{called(call)}") or hasattr(builtins, called(call)))
        if called(call) not in ("step", "append", "backward") and not name_of(call.func).startswith("np.")
    ]


def models(statements: Iterable[Statement]) -> set[str]:
    return {name_of(call.func) for each in statements for call in models_run_by(each)}


def forwards_among(sources: frozenset[Statement]) -> list[Statement]:
    return sorted((each for each in sources if models_run_by(each)), key=lambda each: each.index)


def guess_at(listing: Listing, at: Statement, rule: Rule, weight: int, cause: str, cure: Cure) -> Guess:
    return Guess(at.node.lineno, listing.source(at.node), rule, weight, cause, cure)
