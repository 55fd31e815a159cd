"""What to write in the place of an in-place write, in its author's own names."""

from __future__ import annotations

import ast
import copy

from autograd_fix import facts
from autograd_fix.explain.guesses import Cure
from autograd_fix.explain.listing import Listing, called, is_on, name_of, names_in, receiver
from autograd_fix.explain.writes import Write

_BUFFERS = ("zeros", "empty", "zeros_like", "empty_like", "tensor", "Variable")


def rewritten(node: ast.AST, changes: dict[ast.AST, ast.AST]) -> str:
    """Its source, with some of its nodes replaced."""
    # deepcopy takes what its memo has for a node as that node's copy.
    return ast.unparse(copy.deepcopy(node, {id(old): new for old, new in changes.items()}))


def with_method(value: ast.expr, method: str) -> ast.expr:
    return ast.Call(ast.Attribute(value, method), [], [])


def out_of_place(write: Write, listing: Listing) -> Cure:
    node = write.node
    if write.how == "flag" and write.value is not None:
        return Cure(
            f"Turn off `inplace` on this `{called(node)}`:", (_flag_off(write, write.value, listing),)
        )
    if isinstance(node, ast.Call):
        return _without_call(write, node) or _on_a_copy(write, listing)
    if not isinstance(write.target, ast.Subscript):
        return Cure("Assign the result to a new tensor:", (_rebinding(write, {}),))
    if not write.own_reads:
        return _on_a_copy(write, listing)
    clones: dict[ast.AST, ast.AST] = {each: with_method(each, "clone") for each in write.own_reads}
    if isinstance(node, ast.AugAssign):
        code = _rebinding(write, {**clones, node.target: with_method(node.target, "clone")})
    else:
        code = rewritten(node, clones)
    return Cure(f"Clone the part of `{write.name}` that is read, so that the write leaves it alone:", (code,))


def _flag_off(write: Write, flag: ast.expr, listing: Listing) -> str:
    """The statement, or the flag's own line of a longer one."""
    node, line = write.statement.node, listing.lines[flag.lineno - 1].encode(errors="replace")
    start, end = (node.col_offset, node.end_col_offset) if node.lineno == node.end_lineno else (0, None)
    return (line[start : flag.col_offset] + b"False" + line[flag.end_col_offset : end]).decode().strip()


def _rebinding(write: Write, changes: dict[ast.AST, ast.AST]) -> str:
    node = write.node
    assert isinstance(node, ast.AugAssign)
    return f"{ast.unparse(node.target)} = {rewritten(ast.BinOp(node.target, node.op, node.value), changes)}"


def _without_call(write: Write, call: ast.Call) -> Cure | None:
    statement, op = write.statement.node, facts.op(f"Tensor.{write.op}_")
    if write.how == "out":
        twin = ast.Call(call.func, call.args, [each for each in call.keywords if each.arg != "out"])
        advice = "Assign the result, and leave out `out=`:"
    elif op and op.twin and (owner := receiver(call)):
        twin = ast.Call(ast.Attribute(owner, op.twin), call.args, call.keywords)
        advice = f"Use `{op.twin}`, which returns a new tensor, in place of `{write.op}_`:"
    else:
        return None
    if not isinstance(statement, ast.Expr) or statement.value is not call:
        return Cure(advice, (rewritten(statement, {call: twin}).partition("\n")[0],))
    if isinstance(write.target, ast.Name | ast.Attribute):
        return Cure(advice, (f"{write.name} = {ast.unparse(twin)}",))
    return None


def _on_a_copy(write: Write, listing: Listing) -> Cure:
    if not write.name:
        return Cure("Call `.clone()` on the tensor before this write, and go on with the clone.")
    code = (f"{write.name} = {write.name}.clone()", listing.source(write.statement.node))
    return Cure(f"Write into a clone of `{write.name}`:", code)


def under_vmap(write: Write, listing: Listing) -> Cure:
    if not isinstance(write.target, ast.Subscript):
        return out_of_place(write, listing)
    return Cure(
        f"Collect the values in a list and build `{write.name}` with `torch.stack`, or make it with "
        "`new_zeros` of a tensor that `vmap` maps. A clone does not help."
    )


def of_leaf(write: Write, listing: Listing) -> Cure:
    source, name = listing.source(write.statement.node), write.name
    origin = listing.origin(name, write.statement)
    if write.how == "flag" or (
        _is_computation(write, listing) and not isinstance(write.target, ast.Subscript)
    ):
        return out_of_place(write, listing)
    if not _is_computation(write, listing):
        advice = "Put the line under `torch.no_grad()`, since the write itself needs no gradient:"
        return Cure(advice, ("with torch.no_grad():", f"    {source}"))
    if origin and called(origin.value) in _BUFFERS[:4] and isinstance(made := origin.value, ast.Call):
        plain = ast.Call(
            made.func, made.args, [each for each in made.keywords if each.arg != "requires_grad"]
        )
        advice = f"Make `{name}` without `requires_grad`; it gets its gradient from what is written into it:"
        return Cure(advice, (rewritten(origin.node, {made: plain}),))
    new = f"new_{name.rpartition('.')[2]}"
    base = write.target
    while isinstance(base, ast.Subscript):
        base = base.value
    code = (f"{new} = {name}.clone()", rewritten(write.statement.node, {base: ast.Name(new)} if base else {}))
    return Cure(f"Write into a clone, read from the original `{name}`, and use `{new}` from there on:", code)


def _is_computation(write: Write, listing: Listing) -> bool:
    """Whether gradient is meant to flow through the write. An update or an initialisation has none."""
    at, read = write.statement, names_in(write.value) if write.value else set()
    origin = listing.origin(write.name, at)
    if any("grad" in name.rpartition(".")[2] for name in read) or origin is None:
        return False
    if any(called(call) == "backward" for each in listing.between(origin, at) for call in each.calls):
        return False
    if any(requires_grad(name, write, listing) for name in read):
        return True
    is_random = isinstance(write.value, ast.Call) and name_of(write.value.func).startswith("torch.rand")
    return called(origin.value) in _BUFFERS and listing.is_tensor(write.value, at) and not is_random


def requires_grad(name: str, write: Write, listing: Listing) -> bool:
    origin = listing.origin(name, write.statement)
    return origin is not None and any(
        is_on(call, "requires_grad") or called(call) in ("Parameter", "requires_grad_", "parameters")
        for call in origin.calls
    )
