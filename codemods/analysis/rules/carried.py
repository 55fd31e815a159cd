"""How an old graph got into a backward pass, and the most conservative way to keep it out."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis.fixes.cures import Cure, Detach, RetainGraph, Shape
from autograd_fix.analysis.fixes.recompute import recompute
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.state.frames import Loop
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tape import Backward, Fault, Node
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import NONE, Instance, Items, Table, Value, options
from autograd_fix.rules import Rule

_MAX_PATH = 4
Held = dict[str, tuple[Shape | None, frozenset[Node]]]


def snapshot(m: Machine) -> Held:
    """The graph that each variable, and each attribute under it, holds on to."""
    held: Held = {}
    seen: set[Value] = set()
    pending = [(name, value, 1) for name, value in m.frame.variables.items()]
    for path, value, depth in pending:
        value = m.narrow(value)
        if isinstance(value, Instance | Table) or (isinstance(value, Data) and value.attributes):
            if depth < _MAX_PATH and value not in seen:
                seen.add(value)
                pending += [(path + step, inner, depth + 1) for step, inner in _steps(value)]
        elif any(isinstance(option, Data | Items) for option in options(value)):
            tensors = [data for _, data in tensors_inside(m, [value])] if not _holds_objects(value) else []
            nodes = frozenset(
                node for data in tensors if data.level for node in data.nodes if node.leaf is None
            )
            if nodes:
                held[path] = _shape(value), nodes
    return held


def _holds_objects(value: Value) -> bool:
    return isinstance(value, Items) and any(isinstance(item, Instance) for _, item in value.entries)


def _steps(value: Instance | Table | Data) -> Iterator[tuple[str, Value]]:
    if (
        isinstance(value, Instance)
        and isinstance(value.children, Items)
        and value.is_module
        and value.children.exact
    ):
        return ((f"[{number}]", child) for number, (_, child) in enumerate(value.children.entries))
    if isinstance(value, Table):
        return (
            (f'["{key}"]', inner)
            for key, inner in value.entries.items()
            if isinstance(key, str) and key.isidentifier()
        )
    return ((f".{name}", inner) for name, inner in (value.attributes or {}).items() if name.isidentifier())


def _shape(value: Value) -> Shape | None:
    shapes: set[Shape | None] = set()
    for option in options(value):
        if isinstance(option, Items):
            is_flat = not option.is_bounded and all(
                isinstance(inner, Data) for _, item in option.entries for inner in options(item)
            )
            shapes.add(("tuple" if option.type_name == "tuple" else "list") if is_flat else None)
        else:
            shapes.add("tensor" if isinstance(option, Data) else "optional" if option is NONE else None)
    return "optional" if shapes == {"tensor", "optional"} else shapes.pop() if len(shapes) == 1 else None


def diagnose(m: Machine, fault: Fault, stale: set[Node], time: int, freed_by: Backward | None) -> None:
    """Set the fault's rule and cure. `time` is when the `stale` nodes were stepped or freed."""
    record = fault.backward
    assert record is not None
    spoilt = set(stale)
    for node in reversed(record.reached):
        is_gone = node.freed and node.saves and node.time < time
        if is_gone or any(parent in spoilt for _, parent in node.parents):
            spoilt.add(node)
    turns = [(loop, start) for loop, start in record.loops if loop.start < time < start]
    if not turns:
        if freed_by is not None and isinstance(freed_by.spot.node, ast.Call):
            fault.cure = RetainGraph(freed_by.spot.module, freed_by.spot.node)
        else:
            fault.cure = recompute(record, spoilt, time, None)
        return
    loop, turn_start = turns[-1]
    old = {node for node in spoilt if node.time < turn_start}
    entries = old & {*record.starts, *(p for node in spoilt - old for _, p in node.parents)}
    is_carried = any(node.time > loop.start for node in entries)
    if is_carried or _is_run_again(record, stale, turn_start):
        fault.rule = Rule.CARRIED_GRAPH
        fault.cure = _detach(fault, loop, entries, is_carried)
    else:
        fault.rule = Rule.STALE_STEP if fault.rule is Rule.STALE_STEP else Rule.CARRIED_GRAPH
        fault.cure = recompute(record, spoilt, loop.start, loop)


def _is_run_again(record: Backward, stale: set[Node], since: int) -> bool:
    """Whether this turn has its own forward through the same weights, so that the old one is a constant."""

    def weights(nodes: Iterator[Node]) -> set[object]:
        found: set[object] = set()
        for node in nodes:
            found.update(parent for _, parent in node.parents if parent.leaf is not None)
            found.update([node.model.base] if node.model is not None else [])
        return found

    old = weights(node for node in stale if node.time < since)
    return bool(old) and old <= weights(node for node in record.reached if node.time > since and node.saves)


def _detach(fault: Fault, loop: Loop, entries: set[Node], is_carried: bool) -> Cure | None:
    statement = loop.spot.node
    if not isinstance(statement, syntax.LOOPS):
        return None
    is_read = _read_before_assigned(statement)
    holders = {
        path: (shape, nodes)
        for path, (shape, nodes) in loop.held.items()
        if nodes & entries and path.partition(".")[0].partition("[")[0] in is_read
    }
    for path in holders:
        fault.evidence.append((loop.spot, f"`{path}` brings an older graph into each turn of this loop"))
    places = tuple((path, shape) for path, (shape, _) in holders.items() if shape is not None)
    if len(places) < len(holders) or not entries <= {node for _, nodes in holders.values() for node in nodes}:
        return None
    if not is_carried:
        return Detach(loop.spot.module, places, statement, after=False)
    last = statement.body[-1]
    if isinstance(last, ast.Break | ast.Continue | ast.Return):
        return None
    return Detach(loop.spot.module, places, _last_backward_branch(fault, loop) or last, after=True)


def _last_backward_branch(fault: Fault, loop: Loop) -> ast.stmt | None:
    """Where the backward runs only now and then, the graph is cut only then."""
    assert fault.backward is not None
    call = fault.backward.spot.seen_from(loop.spot.frame)
    around = [] if call is None else loop.spot.module.around(call)
    statements = [position.statement for position in around]
    if loop.spot.node not in statements:
        return None
    inner = around[statements.index(loop.spot.node) + 1 :]
    return inner[1].block[-1] if len(inner) > 1 and isinstance(inner[0].statement, ast.If) else None


def _read_before_assigned(loop: ast.For | ast.AsyncFor | ast.While) -> set[str]:
    assigned = set() if isinstance(loop, ast.While) else syntax.stored_names(loop.target)
    found: set[str] = set()

    def scan(block: list[ast.stmt], assigned: set[str]) -> None:
        for statement in block:
            inner = list(syntax.blocks(statement))
            parts = syntax.heads(statement) if inner else [statement]
            found.update(name for part in parts for name in syntax.loaded_names(part) - assigned)
            own = {name for part in parts for name in syntax.stored_names(part)}
            if not inner:
                assigned |= own
            for each in inner:
                scan(each, assigned if isinstance(statement, ast.With) else assigned | own)

    scan(loop.body, assigned)
    return found
