"""Chooses the statements of a forward pass to run again after a step."""

from __future__ import annotations

import ast
from dataclasses import replace

from autograd_fix.analysis.fixes import schedule
from autograd_fix.analysis.fixes.carried_graphs import loop_around
from autograd_fix.analysis.fixes.cures import Recompute
from autograd_fix.analysis.fixes.schedule import Meeting, StaleUse
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Module
from autograd_fix.analysis.state.frames import Frame, Loop, Spot
from autograd_fix.analysis.state.tape import Backward, Node
from autograd_fix.analysis.state.values import Instance

_CONSUMING = frozenset({"next", "pop", "popleft", "step", "backward", "grad", "input", "read"})
_COPIED_WHOLE = (ast.If, ast.For, ast.With)
_COLLECTING = frozenset({"zip", "list", "tuple", "dict"})
_REGROUPING = (
    ast.Name, ast.Constant, ast.Subscript, ast.Slice, ast.Starred, ast.Tuple, ast.List, ast.Dict, ast.Call,
    ast.keyword, ast.UnaryOp, ast.USub, ast.Load,
)  # fmt: skip


def recompute(record: Backward, spoilt: set[Node], time: int, loop: Loop | None) -> Recompute | None:
    """`spoilt` nodes from before `time` are made again where the backward's graph first takes them up."""
    return _in_one_function(record, spoilt, time, loop) or (
        None if loop else _across_methods(record, spoilt, time)
    )


def in_closure(record: Backward, spoilt: set[Node], step: Spot, time: int) -> Recompute | None:
    """An optimizer may call its closure several times in one step, so the forward has to be part of it."""
    frame = next(spot.frame for spot in record.spot.chain() if spot.frame.called_at == step)
    outside = _in_one_function(record, spoilt, time, None)
    closure = frame.function and frame.function.node
    if outside is None or frame.closure is not step.frame or not isinstance(closure, ast.FunctionDef):
        return None
    made = {name for each in outside.statements for name in _sets(each)}
    read = {name for each in outside.statements for name in syntax.loaded_names(each)}
    first = next((each for each in closure.body if made & syntax.loaded_names(each)), None)
    is_plain = all(
        isinstance(each, ast.Assign) and not _Replay(frame.module, [], closure).heads(each)
        for each in outside.statements
    )
    # The names become the closure's own, so none may be read first, or be one of its variables already.
    is_read_first = any(
        syntax.loaded_names(each) & {name for later in outside.statements[index:] for name in _sets(later)}
        for index, each in enumerate(outside.statements)
    )
    if first is None or not is_plain or is_read_first or (made | read) & syntax.stored_names(closure):
        return None
    return Recompute(frame.module, outside.statements, frozenset(), first)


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


def _statement(spot: Spot, frame: Frame) -> ast.stmt | None:
    node = spot.seen_from(frame)
    around = [] if node is None else frame.module.around(node)
    return around[-1].statement if around else None


def _in_one_function(record: Backward, spoilt: set[Node], time: int, loop: Loop | None) -> Recompute | None:
    old = [node for node in spoilt if node.time < time]
    frames = [spot.frame for spot in record.spot.chain()] if loop is None else [loop.spot.frame]
    frame = next((each for each in frames if all(node.spot.seen_from(each) for node in old)), None)
    if frame is None or not old or any(map(_is_from_a_constructor, old)):
        return None  # running a constructor again would throw away what was learnt
    made = {_statement(node.spot, frame) for node in old}
    newer = sorted((node for node in spoilt if node.time > time), key=lambda node: node.time)
    iteration_start = next((start for each, start in record.loops if each is loop), 0)
    before = _statement(
        next((node.spot for node in newer if node.time > iteration_start), record.spot), frame
    )
    if before is None or None in made:
        return None
    return _replayed(frame.module, set(filter(None, made)), before, loop.spot.node if loop else None)


def before_the_backward(use: StaleUse) -> Recompute | None:
    """For a fault of which only the places are known: the forward runs where its results are next read."""
    place = schedule.meeting(use.cause, use.backward)
    loop = loop_around(place.module, place.second) if place else None
    if place is None and use.holder_frame is not None:  # the backward meets the step of its last iteration
        module, backward = use.holder_frame.module, schedule.statement_of(use.holder_frame)
        place, loop = Meeting(module, backward, backward), loop_around(module, backward)
    if place is None:
        return None
    end = loop if use.is_carried and loop is not None else place.first
    made = _stale_statements(use, place.module, end, place.second)
    names = {name for each in made for name in _sets(each)}
    later = [each for each in schedule.statements_beside(place.module, end) if each.lineno > end.lineno]
    before = next(
        (each for each in later if any(names & syntax.loaded_names(p) for p in _own_parts(each))), None
    )
    return (
        _replayed(place.module, made, before, loop if use.is_carried else None) if made and before else None
    )


def after_the_step(use: StaleUse) -> Recompute | None:
    """For a loss that is computed before a step, and kept for the backward of a later iteration."""
    module, step = use.cause.module, schedule.statement_of(use.cause)
    block, place = module.around(step)[-1]
    kept = [each for each in schedule.statements_beside(module, step) if _sets(each) & set(use.holders)]
    user = next((each for each in kept if each.lineno > step.lineno), None)
    made = _stale_statements(use, module, step, user) - set(kept) if user else set()
    if not made or user is None:
        return None
    again = _replayed(module, made, block[place + 1] if place + 1 < len(block) else user, None)
    return again and replace(again, moved=frozenset())


def _stale_statements(use: StaleUse, module: Module, end: ast.stmt, user: ast.stmt) -> set[ast.stmt]:
    """Those before `end` that lie on a way from a stale forward to what `user` reads."""
    beside = schedule.statements_beside(module, end)
    forwards = {
        schedule.statement_of(call) for each in use.forwards for call in each.chain() if call.module is module
    }
    needed = {name for part in _own_parts(user) for name in syntax.loaded_names(part)}
    feeding = []
    for statement in reversed([each for each in beside if each.lineno < user.lineno]):
        if _sets(statement) & needed and not syntax.blocks(statement):
            feeding.append(statement)
            needed |= syntax.loaded_names(statement)
    stale: set[str] = set()
    found = set()
    for statement in (each for each in feeding[::-1] if each.lineno < end.lineno):
        if statement in forwards or stale & syntax.loaded_names(statement):
            found.add(statement)
            stale |= _sets(statement)
    return found


def _replayed(
    module: Module, made: set[ast.stmt], before: ast.stmt, loop: ast.AST | None
) -> Recompute | None:
    until = syntax.end(loop) if isinstance(loop, ast.stmt) else syntax.start(before)
    earlier = [
        each
        for each in schedule.statements_beside(module, before)
        if syntax.start(each) < until and not _are_exclusive(module, each, before)
    ]
    statements = _Replay(module, earlier, before).closure(made)
    if not statements or any(syntax.start(each) >= syntax.start(before) for each in statements):
        return None
    made_names = {name for each in statements for name in _sets(each)}
    if isinstance(loop, ast.For) and syntax.loaded_names(loop.iter) & made_names:
        return None  # the loop would go on over the old values
    if isinstance(loop, ast.While) and syntax.loaded_names(loop.test) & made_names:
        return None  # it might never end
    others = [
        each
        for each in earlier
        if each not in statements and syntax.start(each) > syntax.start(statements[0])
    ]
    return Recompute(module, tuple(statements), _unused_before(module, statements, others, before), before)


def _is_from_a_constructor(node: Node) -> bool:
    functions = (spot.frame.function for spot in node.spot.chain())
    return any(each is not None and each.effects.is_constructor for each in functions)


class _Replay:
    """Adds to the statements that made a stale graph those that they need in order to see the same inputs."""

    def __init__(self, module: Module, earlier: list[ast.stmt], before: ast.stmt) -> None:
        self._module, self._earlier, self._before = module, earlier, before
        self._around = {position.statement for position in module.around(before)}

    def closure(self, statements: set[ast.stmt]) -> list[ast.stmt] | None:
        while True:
            needed = self._needed(statements)
            if needed is None:
                return None
            if needed <= statements:
                return sorted(statements, key=syntax.start)
            statements = statements | needed

    def _needed(self, statements: set[ast.stmt]) -> set[ast.stmt] | None:
        found: set[ast.stmt] = set()
        for statement in statements:
            heads = self.heads(statement)
            if not _can_repeat(statement) or not all(
                isinstance(each, _COPIED_WHOLE) and _can_repeat(each) for each in heads
            ):
                return None
            own = {name for head in heads for name in _sets(head)}
            start = syntax.start(heads[0] if heads else statement)
            later = [each for each in self._earlier if syntax.start(each) >= start and each not in heads]
            changed = {name for each in later for name in _sets(each)}
            if any(_sets(each) & own for each in later if each in self._around):
                return None  # a copied loop would take over the variable of the loop that it lands in
            reads = {
                name
                for each in (*heads, statement)
                for part in _own_parts(each)
                for name in syntax.loaded_names(part)
            }
            for name in reads & changed - own:
                definitions = self._definitions(name, statement)
                if definitions is None:
                    return None
                found.update(definitions)
            # What was done to its results afterwards must be done again.
            found.update(
                each
                for each in later
                if syntax.start(each) > syntax.start(statement)
                and (_sets(each) & _sets(statement) or self._hands_on(each, _sets(statement)))
            )
        return found

    def _hands_on(self, statement: ast.stmt, names: set[str]) -> bool:
        """Whether it only unpacks or regroups them, under names that are still to be read."""
        if not isinstance(statement, ast.Assign) or syntax.start(statement) >= syntax.start(self._before):
            return False
        calls = {syntax.dotted(each.func) for each in syntax.calls_in(statement)}
        is_plain = all(isinstance(node, _REGROUPING) for node in ast.walk(statement.value))
        if not (is_plain and calls <= _COLLECTING and names & syntax.loaded_names(statement.value)):
            return False
        body = syntax.own_statements(self._module.unit_at(statement.lineno).body)
        later = (each for each in body if syntax.start(each) >= syntax.start(self._before))
        return any(_sets(statement) & syntax.loaded_names(each) for each in later)

    def heads(self, statement: ast.stmt) -> list[ast.stmt]:
        """The compound statements that must be copied with it, outermost first."""
        around = [position.statement for position in self._module.around(statement)]
        return [
            each
            for each in around[: around.index(statement)]
            if each not in self._around and not isinstance(each, syntax.DEFINITIONS)
        ]

    def _definitions(self, name: str, user: ast.stmt) -> list[ast.stmt] | None:
        """The statements that give it its value there, back to one that does so afresh on every path."""
        found, blocks = [], [position.block for position in self._module.around(user)]
        loops = [
            each for each in self._around if isinstance(each, syntax.LOOPS) and syntax.contains(each, user)
        ]
        for each in reversed(self._earlier):
            if syntax.start(each) < syntax.start(user) and name in _sets(each):
                if not all(syntax.contains(loop, each) and loop is not each for loop in loops):
                    return None  # it comes from an earlier iteration, or from the data
                found.append(each)
                if any(each in block for block in blocks):
                    return found
        return None


def _are_exclusive(module: Module, a: ast.stmt, b: ast.stmt) -> bool:
    """Whether they stand in different arms of one `if`."""
    pairs = zip(module.around(a), module.around(b), strict=False)
    return next((x.block is not y.block for x, y in pairs if x.statement is not y.statement), False)


def _can_repeat(statement: ast.stmt) -> bool:
    calls = {
        syntax.last_name(node)
        for part in _own_parts(statement)
        for node in ast.walk(part)
        if isinstance(node, ast.Call)
    }
    is_simple = isinstance(
        statement, (ast.Assign, ast.AugAssign, ast.AnnAssign, *_COPIED_WHOLE)
    ) or _filled_list(statement)
    return bool(is_simple) and not calls & _CONSUMING


def _filled_list(statement: ast.stmt) -> str | None:
    """`a` of `a.append(...)`."""
    call = statement.value if isinstance(statement, ast.Expr) else None
    is_filling = (
        isinstance(call, ast.Call)
        and isinstance(call.func, ast.Attribute)
        and call.func.attr in ("append", "extend")
    )
    return (
        syntax.root_name(call)
        if is_filling and call is not None and syntax.root_name(call) != "self"
        else None
    )


def _sets(statement: ast.stmt) -> set[str]:
    names = {name for part in _own_parts(statement) for name in syntax.stored_names(part)}
    nodes = syntax.walk(*_own_parts(statement))
    for node in (each for each in nodes if isinstance(each, ast.comprehension)):
        names -= syntax.stored_names(node.target)
    return names | set(filter(None, [_filled_list(statement)]))


def _own_parts(statement: ast.stmt) -> list[ast.AST]:
    if not any(syntax.blocks(statement)) or isinstance(statement, syntax.DEFINITIONS):
        return [statement]
    return syntax.heads(statement)


def _unused_before(
    module: Module, statements: list[ast.stmt], others: list[ast.stmt], before: ast.stmt
) -> frozenset[ast.stmt]:
    """Those that can move, as nothing needs their result earlier or elsewhere."""
    staying = [
        part for each in others if syntax.start(each) < syntax.start(before) for part in _own_parts(each)
    ]
    needed = {name for part in staying for name in syntax.loaded_names(part)}
    block = module.around(before)[-1].block
    is_looped = any(
        isinstance(each.statement, syntax.LOOPS) and each.statement in others
        for each in module.around(before)
    )
    moved = set()
    for statement in reversed(statements):
        targets = syntax.targets(statement) if isinstance(statement, (ast.Assign, ast.AugAssign)) else [None]
        is_local = all(isinstance(each, ast.Name) for each in targets)
        is_beside = statement in block or (is_looped and not _is_used_after(module, statement, before))
        has_comment = (
            "#" in module.text_lines[syntax.end(statement)[0] - 1][module.span(statement).end_column - 1 :]
        )
        if is_local and is_beside and not has_comment and not _sets(statement) & needed:
            moved.add(statement)
        else:
            needed |= syntax.loaded_names(statement) | (_sets(statement) if not is_beside else set())
    return frozenset(moved)


def _is_used_after(module: Module, statement: ast.stmt, before: ast.stmt) -> bool:
    """Whether its results are read outside the block to which it would move."""
    block, place = module.around(statement)[-1]
    inner = set(module.around(before)[-1].block)
    later = (
        each
        for each in syntax.own_statements(block[place + 1 :])
        if syntax.start(each) > syntax.start(before)
    )
    outside = (each for each in later if not any(syntax.contains(part, each) for part in inner))
    return not any(syntax.contains(each, before) for each in block) or any(
        _sets(statement) & syntax.loaded_names(part) for each in outside for part in _own_parts(each)
    )
