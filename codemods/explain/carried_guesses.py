"""The values in a listing that carry a graph into a later iteration."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.explain.graphs import (
    Backward,
    flowing,
    forwards_among,
    guess_at,
    is_sum,
    models_run_by,
    reads,
)
from autograd_fix.explain.guesses import Cure, Guess
from autograd_fix.explain.listing import (
    Listing,
    Statement,
    called,
    is_of_torch,
    is_on,
    is_parameter,
    name_of,
    receiver,
)
from autograd_fix.explain.message import Kind, TorchError
from autograd_fix.rules import Rule


def made_before_the_loop(listing: Listing, backward: Backward) -> Iterator[Guess]:
    loops = backward.statement.loops
    for each in forwards_among(backward.sources)[::-1] if loops else ():
        name = next((name for name in each.assigned if name in backward.inputs), "")
        # A model or a loss that is built before the loop is called in it.
        users = (*backward.sources, backward.statement)
        is_called = any(
            name in (name_of(c.func), name_of(receiver(c))) for e in users for c in models_run_by(e)
        )
        is_renewed = any(loops[-1] in other.loops for other in listing.bindings(name))
        if (
            name
            and loops[-1] not in each.loops
            and not (is_called or is_renewed or called(each.value)[:1].isupper())
        ):
            advice = f"Compute `{name}` in the loop if it is to be trained. Otherwise detach it first:"
            cause = f"`{name}` is computed once, and each iteration sends a backward through its old graph."
            cure = Cure(advice, (f"{name} = {name}.detach()",))
            yield guess_at(listing, each, Rule.CARRIED_GRAPH, 4, cause, cure)
            return


def retained(listing: Listing, backward: Backward) -> Iterator[Guess]:
    """A lone backward needs `retain_graph=True` only if something out of sight carries a graph."""
    if is_on(backward.call, "retain_graph"):
        kept = [each for each in backward.call.keywords if each.arg != "retain_graph"]
        advice = (
            f"Whatever `{ast.unparse(backward.loss)}` takes from an earlier iteration, compute it again or "
            "detach it. Then drop `retain_graph=True`:"
        )
        cure = Cure(advice, (ast.unparse(ast.Call(backward.call.func, backward.call.args, kept)),))
        cause = "`retain_graph=True` keeps an old graph, which needs weights that a step has changed since."
        yield guess_at(listing, backward.statement, Rule.CARRIED_GRAPH, 0, cause, cure)


def carried(
    listing: Listing,
    statements: list[Statement],
    backwards: list[Backward],
    is_retained: bool,
    error: TorchError,
) -> Iterator[Guess]:
    """Values that are made from their own last value, and that nothing starts afresh."""
    loop = next((each.statement.loops[-1] for each in backwards if each.statement.loops), None)
    reached = {name for each in backwards for name in each.inputs}
    is_likely = is_retained or error.kind is Kind.SECOND_BACKWARD
    seen: set[str] = set()
    for statement in statements:
        if not statement.is_recorded or (loop and loop not in statement.loops):
            continue
        for name in _grown_by(listing, statement):
            if name in seen or _is_renewed(listing, name, statement, loop):
                continue
            if loop and name not in reached and listing.bindings(name_of(backwards[0].loss)):
                continue
            seen.add(name)
            cause = (
                f"`{name}` keeps the graph of earlier iterations, so each backward runs through them again."
            )
            if error.kind is Kind.OVERWRITTEN:
                cause = cause[:-1] + " and needs weights that the optimizer has changed since."
            weight = (6 if is_likely else 0) + (name in reached)
            yield guess_at(
                listing, statement, Rule.CARRIED_GRAPH, weight, cause, _cut(listing, name, statement)
            )


def _grown_by(listing: Listing, statement: Statement) -> list[str]:
    value = statement.value
    if isinstance(value, ast.Call) and called(value) == "append" and value.args:
        has_graph = flowing(value.args[0]) and listing.is_tensor(value.args[0], statement)
        return [name_of(receiver(value))] if has_graph else []
    if not (listing.is_tensor(value, statement) and flowing(value)) or isinstance(statement.node, ast.For):
        return []
    is_moved = isinstance(value, ast.Call) and not models_run_by(statement) and not is_of_torch(value)
    return [name for name in statement.assigned if name in reads(statement) and not is_moved]


def _is_renewed(listing: Listing, name: str, at: Statement, loop: ast.stmt | None) -> bool:
    if is_parameter(name, at) and loop is None:
        return True
    for each in listing.statements:
        is_set_up = getattr(each.scope, "name", "") == "__init__"
        is_in_time = (each.scope is at.scope and (loop is None or loop in (*each.loops, each.node))) or (
            "." in name and each.scope is not at.scope and not is_set_up
        )
        if is_in_time and each is not at and _starts_afresh(each, name):
            return True
    return False


def _starts_afresh(statement: Statement, name: str) -> bool:
    last = name.rpartition(".")[2]  # `model.hidden` in the loop is the model's `self.hidden`
    words = {word for each in statement.parts for word in (getattr(each, "attr", ""), called(each)) if word}
    is_cut = any("detach" in word or word in ("data", "clear", "repackage_hidden") for word in words)
    if any(each.rpartition(".")[2] == last for each in statement.assigned):
        return is_cut or name not in reads(statement)
    is_dropped = isinstance(statement.node, ast.Delete) or not words.isdisjoint(("clear", "detach_"))
    return is_dropped and any(name_of(each) == name for each in statement.parts)


def _cut(listing: Listing, name: str, statement: Statement) -> Cure:
    value = statement.value
    if called(value) == "append":
        return Cure(f"Empty `{name}` after each update, or detach what you add to it:", (f"{name}.clear()",))
    if is_sum(statement) or (isinstance(value, ast.BinOp) and name_of(value.left) == name):
        advice = (
            f"Reset `{name}` at the start of each iteration, or detach it with `{name} = {name}.detach()`. "
            "Making the sum out of place does not cut its graph."
        )
        return Cure(advice, (f"{name} = 0",))
    calls = models_run_by(statement)
    is_whole = any(name_of(each) == name for call in calls for each in call.args)
    is_pair = is_whole and any("lstm" in called(listing.layer(call) or call).lower() for call in calls)
    names = [each for each in statement.assigned if each in reads(statement)]
    code = [
        f"{e} = tuple(each.detach() for each in {e})" if is_pair else f"{e} = {e}.detach()" for e in names
    ]
    advice = f"Detach `{name}` before this line on each iteration, and drop any `retain_graph=True`:"
    return Cure(advice, tuple(code))
