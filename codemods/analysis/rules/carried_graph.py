"""A value carries its graph into a later iteration's backward."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.rules import wording
from autograd_fix.analysis.rules.base import FaultRule
from autograd_fix.analysis.state.faults import Fault, StaleGraph
from autograd_fix.analysis.state.frames import Loop
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import tensors_inside
from autograd_fix.analysis.state.tape import Node
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import NONE, Instance, Items, Table, Value, options
from autograd_fix.findings import Shape
from autograd_fix.rules import Rule

Held = dict[str, tuple[Shape | None, frozenset[Node]]]
_MAX_ENTRIES_SHOWN = 2


class CarriedGraph(FaultRule):
    rule = Rule.CARRIED_GRAPH

    def __init__(self, m: Machine, faults: list[Fault]) -> None:
        super().__init__(m, faults)
        self._held: dict[Loop, Held] = {}

    def on_iteration(self, loop: Loop) -> None:
        m = self.m
        if m.plan.follows_models and m.tape.backwards and m.tape.backwards[-1].time > loop.start:
            self._held[loop] = _held_graphs(m)

    def on_stale_graph(self, stale: StaleGraph) -> None:
        loop = stale.loop
        if loop is None or not stale.crosses_iterations:
            return
        fault = self.report_stale(stale)
        if not isinstance(loop.spot.node, syntax.LOOPS) or not (stale.is_carried or stale.is_constant):
            return
        kept = sorted(stale.entries, key=lambda node: -node.time)[:_MAX_ENTRIES_SHOWN]
        fault.evidence += [(node.spot, "this result is kept with its graph") for node in kept]
        is_read = read_before_assigned(loop.spot.node)
        holders = {
            path: held
            for path, held in self._held.get(loop, {}).items()
            if held[1] & stale.entries and path.partition(".")[0].partition("[")[0] in is_read
        }
        fault.evidence += [
            (loop.spot, f"`{path}` brings an older graph into each iteration of this loop")
            for path in holders
        ]
        shapes = {path: shape for path, (shape, _) in holders.items() if shape is not None}
        if len(shapes) == len(holders) and stale.entries <= {
            node for _, nodes in holders.values() for node in nodes
        }:
            stale.holders = shapes

    @staticmethod
    def describe(fault: Fault) -> str:
        return wording.of_training(fault)


def _held_graphs(m: Machine) -> Held:
    """The graph that each variable, and each attribute under it, holds on to."""
    held: Held = {}
    seen: set[Value] = set()
    pending = [(name, value, 1) for name, value in m.frame.variables.items()]
    for path, value, depth in pending:
        m.budget.spend(limits.VISIT_WORK)
        value = m.narrow(value)
        if isinstance(value, (Instance, Table)) or (isinstance(value, Data) and value.attributes):
            if depth < limits.CARRIER_DEPTH and value not in seen:
                seen.add(value)
                pending += [(path + step, inner, depth + 1) for step, inner in _steps(value)]
        elif any(isinstance(option, (Data, Items)) for option in options(value)):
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
    if shapes == {"tensor", "tuple"} or any(
        isinstance(each, Data) and each.kind is Kind.UNKNOWN for each in options(value)
    ):
        return "either" if shapes <= {"tensor", "tuple"} else None
    return "optional" if shapes == {"tensor", "optional"} else shapes.pop() if len(shapes) == 1 else None


def read_before_assigned(loop: ast.For | ast.AsyncFor | ast.While) -> set[str]:
    assigned = set() if isinstance(loop, ast.While) else syntax.stored_names(loop.target)
    found: set[str] = set()

    def scan(block: list[ast.stmt], assigned: set[str]) -> None:
        for statement in block:
            inner = syntax.blocks(statement)
            parts = syntax.heads(statement) if inner else [statement]
            found.update(name for part in parts for name in syntax.loaded_names(part) - assigned)
            own = {name for part in parts for name in syntax.stored_names(part)}
            if not inner:
                assigned |= own
            for each in inner:
                scan(each, assigned if isinstance(statement, ast.With) else assigned | own)

    scan(loop.body, assigned)
    return found
