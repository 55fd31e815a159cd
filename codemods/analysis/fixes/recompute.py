"""Chooses the statements of a forward pass to run again after a step."""

from __future__ import annotations

import ast

from autograd_fix.analysis.fixes.cures import Recompute
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.frames import Frame, Loop, Spot
from autograd_fix.analysis.state.tape import Backward, Node
from autograd_fix.analysis.state.values import Instance

_CONSUMING = frozenset({"next", "pop", "popleft", "step", "backward", "grad", "input", "read"})


def recompute(record: Backward, spoilt: set[Node], time: int, loop: Loop | None) -> Recompute | None:
    """`spoilt` nodes from before `time` are made again where the backward's graph first takes them up."""
    return _in_one_function(record, spoilt, time, loop) or (
        None if loop else _across_methods(record, spoilt, time)
    )


def _across_methods(record: Backward, spoilt: set[Node], time: int) -> Recompute | None:
    """A trainer's `self.scores = self.critic(self.fake)` means the same in each of its methods."""
    newer = sorted((node for node in spoilt if node.time > time), key=lambda node: node.time)
    for use in (newer[0].spot if newer else record.spot).chain():
        owner, before = use.frame.first_argument, _statement(use, use.frame)
        homes = [
            next((spot for spot in node.spot.chain() if spot.frame.first_argument is owner), None)
            for node in spoilt
            if node.time < time
        ]
        made = {
            _statement(spot, spot.frame) if spot and spot.module is use.module else None for spot in homes
        }
        statements = sorted(filter(None, made), key=syntax.start)
        if not isinstance(owner, Instance) or before is None or None in made or not statements:
            continue
        variables = {name for spot in (use, *homes) if spot for name in spot.frame.variables} - {"self"}
        if all(
            isinstance(each, ast.Assign) and _can_repeat(each) for each in statements
        ) and _is_self_contained(statements, variables):
            return Recompute(use.module, tuple(statements), frozenset(), before)
    return None


def _is_self_contained(statements: list[ast.stmt], variables: set[str]) -> bool:
    """They use no local, and no attribute before they have set it anew."""
    for index, statement in enumerate(statements):
        later = (
            node for each in statements[index:] for node in ast.walk(each) if isinstance(node, ast.Attribute)
        )
        assigned = {node.attr for node in later if isinstance(node.ctx, ast.Store)}
        read = {
            n.attr
            for n in ast.walk(statement)
            if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Load)
        }
        if read & assigned or syntax.stored_names(statement) or syntax.loaded_names(statement) & variables:
            return False
    return True


def _in_one_function(record: Backward, spoilt: set[Node], time: int, loop: Loop | None) -> Recompute | None:
    old = [node for node in spoilt if node.time < time]
    frames = [spot.frame for spot in record.spot.chain()] if loop is None else [loop.spot.frame]
    frame = next((each for each in frames if all(node.spot.seen_from(each) for node in old)), None)
    if frame is None or not old:
        return None
    made = {_statement(node.spot, frame) for node in old}
    newer = sorted((node for node in spoilt if node.time > time), key=lambda node: node.time)
    iteration_start = next((start for each, start in record.loops if each is loop), 0)
    first_use = next((node.spot for node in newer if node.time > iteration_start), record.spot)
    before = _statement(first_use, frame)
    statements = sorted(filter(None, made), key=syntax.start)
    if before is None or None in made or syntax.start(statements[-1]) >= syntax.start(before):
        return None
    if any(
        each.frame.function and getattr(each.frame.function.node, "name", "") == "__init__"
        for node in old
        for each in node.spot.chain()
    ):
        return None  # running a constructor again would throw away what was learnt
    module = frame.module
    around = [position.block for position in module.around(before)]
    if not all(_can_repeat(each) and any(each in block for block in around) for each in statements):
        return None
    scope = module.tree.body if frame.function is None else frame.function.node.body
    if not isinstance(scope, list):
        return None
    until = syntax.end(loop.spot.node) if loop is not None else syntax.start(before)
    others = [
        each
        for each in syntax.own_statements(scope)
        if each not in statements and syntax.start(statements[0]) < syntax.start(each) < until
    ]
    if not _sees_the_same_inputs(statements, others):
        return None
    made_names = {name for each in statements for name in syntax.stored_names(each)}
    if isinstance(head := loop and loop.spot.node, ast.For) and syntax.loaded_names(head.iter) & made_names:
        return None  # the loop would go on over the old values
    return Recompute(module, tuple(statements), _unused_before(statements, others, before), before)


def _statement(spot: Spot, frame: Frame) -> ast.stmt | None:
    node = spot.seen_from(frame)
    around = [] if node is None else frame.module.around(node)
    return around[-1].statement if around else None


def _can_repeat(statement: ast.stmt) -> bool:
    calls = {syntax.last_name(node) for node in ast.walk(statement) if isinstance(node, ast.Call)}
    return isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign) and not calls & _CONSUMING


def _own_parts(statement: ast.stmt) -> list[ast.AST]:
    if not any(syntax.blocks(statement)) or isinstance(statement, syntax.DEFINITIONS):
        return [statement]
    return syntax.heads(statement)


def _sees_the_same_inputs(statements: list[ast.stmt], others: list[ast.stmt]) -> bool:
    """No name that they read or set may have been given another value in the meantime."""
    defined: set[str] = set()
    for index, statement in enumerate(statements):
        reads, sets = syntax.loaded_names(statement) - defined, syntax.stored_names(statement)
        later = [
            part
            for each in others
            if syntax.start(each) > syntax.start(statement)
            for part in _own_parts(each)
        ]
        if any((reads | sets) & syntax.stored_names(part) for part in later):
            return False
        if any(reads & syntax.stored_names(each) for each in statements[index:]):
            return False
        defined |= sets
    return True


def _unused_before(
    statements: list[ast.stmt], others: list[ast.stmt], before: ast.stmt
) -> frozenset[ast.stmt]:
    """Those that can move, as nothing needs their result earlier."""
    staying = [
        part for each in others if syntax.start(each) < syntax.start(before) for part in _own_parts(each)
    ]
    needed = {name for part in staying for name in syntax.loaded_names(part)}
    moved = set()
    for statement in reversed(statements):
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        is_local = not any(isinstance(n, ast.Attribute | ast.Subscript) for t in targets for n in ast.walk(t))
        if is_local and not syntax.stored_names(statement) & needed:
            moved.add(statement)
        else:
            needed |= syntax.loaded_names(statement)
    return frozenset(moved)
