"""What the project's classes may do or build, judged without running them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from autograd_fix.analysis.python import lineage, names
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import Class, Function


def has_trait(m: Machine, cls: Class | None, trait: Callable[[Machine, Class], bool]) -> bool:
    """Whether the class has it, or one that its constructor names, directly or not."""
    known = m.context.traits
    if cls is not None and (cls, trait) not in known:
        found = [cls]
        for each in found:
            found += [
                part
                for constructor in constructors(m, each)
                for part in _classes_called(m, constructor)
                if part not in found
            ]
        known[cls, trait] = any(trait(m, each) for each in found)
    return cls is not None and known[cls, trait]


def keeps_a_graph(m: Machine, cls: Class) -> bool:
    forward = lineage.method(m, cls, "forward")
    return forward is not None and (
        any(each.effects.keeps_a_graph for each in lineage.with_helpers(m, cls, forward))
        or any(each.effects.builds_a_graph for each in constructors(m, cls))
    )


def builds_layers(m: Machine, function: Function) -> bool:
    named = _classes_called(m, function)
    return function.effects.mentions_a_model or any(has_trait(m, each, builds_a_model) for each in named)


def builds_a_model(m: Machine, cls: Class) -> bool:
    is_module = lineage.method(m, cls, "forward") is not None
    return is_module or any(each.effects.mentions_a_model for each in constructors(m, cls))


def constructors(m: Machine, cls: Class) -> list[Function]:
    return [found for each in lineage.ancestors(m, cls) if (found := lineage.method(m, each, "__init__"))]


def _classes_called(m: Machine, function: Function) -> Iterator[Class]:
    for name in function.effects.called_names:
        statements = function.module.bindings.get(name, ())
        if name[0].isupper() and all(isinstance(each, (ast.ClassDef, ast.ImportFrom)) for each in statements):
            value = names.global_value(m, function.module, name)
            if isinstance(value, Class):
                yield value
