"""The project's classes: their ancestors, and the members that they inherit."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Definition
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.python.names import definition
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Class, External, Function, Value, options

_NOT_A_PARENT = ("object", "abc.", "typing.Generic", "typing.Protocol")


def ancestors(m: Machine, cls: Class) -> list[Class]:
    """The class and its ancestors in the project, in the order in which attributes are looked up."""
    if cls.lineage is None:
        cls.lineage = [cls]  # a class that seems to derive from itself ends here
        found, natives = [cls], []
        for base in cls.node.bases:
            head = base.value if isinstance(base, ast.Subscript) else base
            for parent in options(evaluate_in(m, cls, head))[:1] if syntax.dotted(head) else ():
                if isinstance(parent, Class) and parent is not cls:
                    found += ancestors(m, parent)
                    natives += [parent.native] if parent.native else []
                elif not (isinstance(parent, External) and parent.name.startswith(_NOT_A_PARENT)):
                    natives.append(
                        registry.native_name(parent.name) if isinstance(parent, External) else "unknown"
                    )
        cls.lineage = [
            each for index, each in enumerate(found) if each is cls or each not in found[index + 1 :]
        ]
        natives.sort(key=lambda name: (not name.startswith("nn."), name == "nn.Module"))
        cls.native = natives[0] if natives else None
        is_known = cls.native is None or registry.behaviour(cls.native).has_constructor
        is_named_so = any(
            syntax.last_name(base).endswith("Module") for each in cls.lineage for base in each.node.bases
        )
        if not is_known and (
            is_named_so
            or any(
                not each.definitions.keys().isdisjoint({"forward", *registry.TRAINING_METHODS})
                for each in cls.lineage
            )
        ):
            cls.native = "nn.Module"
    return cls.lineage


def evaluate_in(m: Machine, cls: Class, node: ast.expr) -> Value:
    return m.evaluate_in(cls.closure or m.stack.module_frame(cls.module), node)


def find(m: Machine, cls: Class, name: str, after: Class | None = None) -> tuple[Class, ast.stmt] | None:
    order = cls.lineage or ancestors(m, cls)
    for each in order[order.index(after) + 1 :] if after in order else order:
        if name in each.definitions:
            return each, each.definitions[name]
    return None


def function_of(m: Machine, cls: Class, node: Definition) -> Function:
    if cls.closure is not None:
        return Function(node, cls.module, cls.closure, cls)
    found = definition(m, cls.module, node, cls)
    assert isinstance(found, Function)
    return found


def method(m: Machine, cls: Class | None, name: str) -> Function | None:
    found = None if cls is None else find(m, cls, name)
    return function_of(m, found[0], found[1]) if found and isinstance(found[1], Definition) else None


def methods(m: Machine, cls: Class) -> Iterator[Function]:
    names = dict.fromkeys(name for each in ancestors(m, cls) for name in each.definitions)
    return filter(None, (method(m, cls, name) for name in names))


def with_helpers(m: Machine, cls: Class | None, start: Function) -> Iterator[Function]:
    """A method, and those of its object that it mentions, directly or not."""
    pending, seen = [start], {start.node}
    while pending:
        function = pending.pop()
        m.budget.spend(limits.VISIT_WORK)
        yield function
        for name in function.module.own_attributes(function.node):
            if (other := method(m, cls, name)) and other.node not in seen:
                seen.add(other.node)
                pending.append(other)
