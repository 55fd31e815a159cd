"""The faults of a training loop that a fragment shows, with its models and optimizers out of sight."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

from autograd_fix.explain.carried_guesses import carried, made_before_the_loop, retained
from autograd_fix.explain.graphs import (
    Backward,
    backwards_in,
    forwards_among,
    guess_at,
    models,
    models_run_by,
)
from autograd_fix.explain.guesses import Cure, Guess
from autograd_fix.explain.listing import (
    Listing,
    Statement,
    called,
    is_on,
    name_of,
    receiver,
)
from autograd_fix.explain.message import Kind, TorchError
from autograd_fix.explain.write_cures import rewritten, with_method
from autograd_fix.rules import Rule

_WRAPPERS = ("DistributedDataParallel", "DDP")


def guesses(listing: Listing, error: TorchError) -> Iterator[Guess]:
    if not error.kind.is_raised_by_backward:
        return
    by_scope = {scope: list(backwards_in(listing, each)) for scope, each in listing.scopes.items()}
    is_retained = any(is_on(each.call, "retain_graph") for found in by_scope.values() for each in found)
    for scope, backwards in by_scope.items():
        for first, second in pairwise(backwards):
            is_freed = error.kind is Kind.SECOND_BACKWARD
            yield from (_freed if is_freed else _stale)(listing, first, second)
        yield from carried(listing, listing.scopes[scope], backwards, is_retained, error)
        for backward in backwards:
            yield from made_before_the_loop(listing, backward)
            yield from _stepped_too_early(listing, backward, backwards)
        if len(backwards) == 1 and error.kind is Kind.OVERWRITTEN:
            yield from retained(listing, backwards[0])
        if error.is_distributed:
            yield from _forward_twice(listing, listing.scopes[scope])


def _optimizer(statement: Statement) -> str:
    """The optimizer that it steps. An environment's `step` takes an action, and its result is used."""
    call = statement.value
    if not (isinstance(statement.node, ast.Expr) and isinstance(call, ast.Call)):
        return ""
    owner = name_of(receiver(call))
    if "sched" in owner.lower() or not (called(call).endswith("step") or is_on(call, "zero_grad")):
        return ""
    if call.args:
        return name_of(call.args[0]) if "scaler" in owner.lower() else ""
    return owner


def _steps(listing: Listing, first: Statement | None, last: Statement) -> list[Statement]:
    return [each for each in listing.between(first, last) if _optimizer(each)]


def _freed(listing: Listing, first: Backward, second: Backward) -> Iterator[Guess]:
    shared = forwards_among(first.sources & second.sources)
    if not shared or is_on(first.call, "retain_graph") or is_on(first.call, "create_graph"):
        return
    forward, at = shared[-1], second.statement
    name = next((each for each in forward.assigned if each in second.inputs), forward.assigned[0])
    earlier = listing.source(first.call)
    cause = f"`{earlier}` has already freed the graph behind `{name}`, and this backward needs it again."
    steps = _steps(listing, first.statement, at)
    judges = models(second.sources - first.sources)
    judged = [
        (each, argument)
        for each in forwards_among(first.sources)
        for call in models_run_by(each)
        for argument in call.args
        if name_of(argument) == name and name_of(call.func) in judges
    ]
    later = next(filter(None, map(_optimizer, _after(listing, at))), "")
    is_adversarial = bool(judged and steps) and later not in ("", _optimizer(steps[0]))
    if is_adversarial:
        user, argument = judged[0]
        code = rewritten(user.node, {argument: with_method(argument, "detach")})
        cure = Cure(
            f"Detach `{name}` in the first loss, so that its backward leaves that graph alone:", (code,)
        )
    elif steps:
        cure = Cure("Run the forward again for the second pass:", _recomputed(listing, shared[0], second))
        cause += " `retain_graph=True` is no cure, because the weights change between the two."
    else:
        kept = ast.keyword("retain_graph", ast.Constant(True))
        others = [each for each in first.call.keywords if each.arg != kept.arg]
        code = ast.unparse(ast.Call(first.call.func, first.call.args, [*others, kept]))
        cure = Cure(
            "Add the two losses and call `backward()` once, or let the first keep the graph:", (code,)
        )
    yield Guess(at.node.lineno, listing.source(at.node), Rule.FREED_GRAPH, 8, cause, cure, bool(steps))


def _after(listing: Listing, statement: Statement) -> list[Statement]:
    return [each for each in listing.scopes[statement.scope] if each.index > statement.index]


def _recomputed(listing: Listing, forward: Statement, backward: Backward) -> tuple[str, ...]:
    """The lines from the forward to the backward, or one line where the backward reads its result."""
    again = sorted((each for each in backward.sources if each.index >= forward.index), key=lambda e: e.index)
    uses = [each for each in ast.walk(backward.loss) if name_of(each) in forward.assigned]
    if len(again) == len(uses) == len(forward.assigned) == 1 and forward.value:
        return (rewritten(backward.statement.node, {uses[0]: forward.value}),)
    return tuple(listing.source(each.node) for each in (*again, backward.statement))


def _stale(listing: Listing, first: Backward, second: Backward) -> Iterator[Guess]:
    steps = _steps(listing, first.statement, second.statement)
    older = [each for each in forwards_among(second.sources) if steps and each.index < steps[0].index]
    # In a sound GAN the older forward is the generator's, which the first loss does not train.
    older = [each for each in older if each in first.sources or models([each]) & models(first.sources)]
    is_out_of_sight = not second.sources and is_on(first.call, "retain_graph")
    if not steps or not (older or is_out_of_sight):
        return
    step, backward = listing.source(steps[0].node), listing.source(second.call)
    later = next(filter(None, map(_optimizer, _after(listing, second.statement))), "")
    if later in ("", _optimizer(steps[0])):
        cure = Cure(
            "Step only after both backward passes, or run the forward again after it:", (backward, step)
        )
    else:
        own = ast.Name(f'[p for group in {later}.param_groups for p in group["params"]]')
        call = ast.Call(
            second.call.func, second.call.args, [*second.call.keywords, ast.keyword("inputs", own)]
        )
        advice = f"Send the later backward only to the parameters of `{later}`, and step after it:"
        cure = Cure(advice, (ast.unparse(call), step))
    what = f"`{older[-1].assigned[0]}` was" if older else "its loss was"
    cause = (
        f"`{step}` changes weights that `{backward}` still needs, because {what} computed before the step."
    )
    weight = 7 if is_on(first.call, "retain_graph") else 4
    yield guess_at(listing, steps[0], Rule.STALE_STEP, weight, cause, cure)


def _stepped_too_early(listing: Listing, backward: Backward, backwards: list[Backward]) -> Iterator[Guess]:
    forwards = forwards_among(backward.sources)
    if backward is backwards[0] and forwards and (steps := _steps(listing, forwards[0], backward.statement)):
        step, call = listing.source(steps[0].node), listing.source(backward.call)
        cause = f"`{step}` changes the weights between the forward and `{call}`, which needs the old ones."
        yield guess_at(
            listing, steps[0], Rule.STALE_STEP, 6, cause, Cure("Step after the backward:", (call, step))
        )


def _forward_twice(listing: Listing, statements: list[Statement]) -> Iterator[Guess]:
    cause = (
        "DistributedDataParallel overwrites the model's buffers at the start of each forward, so a second "
        "forward changes those that the first one saved. This fails on torch 2.11 and older."
    )
    seen: set[str] = set()
    for statement in statements:
        for call in models_run_by(statement) if statement.is_recorded else ():
            model, is_wrapped = name_of(call.func), called(listing.layer(call)) in _WRAPPERS
            if called(call) in _WRAPPERS and all(each.arg != "broadcast_buffers" for each in call.keywords):
                flagged = [*call.keywords, ast.keyword("broadcast_buffers", ast.Constant(False))]
                code = rewritten(statement.node, {call: ast.Call(call.func, call.args, flagged)})
                cure = Cure("Let each process keep its own buffers:", (code,))
                yield guess_at(listing, statement, Rule.DDP_DOUBLE_FORWARD, 2, cause, cure)
            elif model in seen and (is_wrapped or _may_be_wrapped(call, statement)):
                advice = (
                    "Pass `broadcast_buffers=False` to DistributedDataParallel, or make both calls of "
                    f"`{model}` inside one forward of the wrapped model."
                )
                weight = 8 if is_wrapped else 5
                yield guess_at(listing, statement, Rule.DDP_DOUBLE_FORWARD, weight, cause, Cure(advice))
            seen.add(model)
        if any(called(call) == "backward" for call in statement.calls):
            seen.clear()


def _may_be_wrapped(call: ast.Call, at: Statement) -> bool:
    """Not a loss, a class, or a layer that a model's own `forward` calls."""
    is_other = re.search(r"(?i:loss|crit)|^[A-Z][a-z]+[A-Z]|^Variable$", called(call))
    return not is_other and getattr(at.scope, "name", "") != "forward"
