"""The names that a piece of code uses, by its syntax tree. Comments and layout have no part in them."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from autograd_fix.analysis.index import syntax

WHOLE = ""
"""Among the attributes of `self`: the object itself is used, so that any attribute may be."""
_LISTING_PARTS = frozenset({"children", "modules", "named_children", "named_modules", "_modules"})


@dataclass
class Vocabulary:
    words: set[str] = field(default_factory=set)
    """Its variables, attributes and keywords, and its strings that could be names."""
    called: set[str] = field(default_factory=set)
    """The `c` of each `a.b.c(...)` and `c(...)`."""
    calls: list[tuple[str, str]] = field(default_factory=list)
    """The `a` and `c` of each `a.b.c(...)`. For `a(...)` and `a[i](...)` the second is empty."""
    own: set[str] = field(default_factory=set)
    """The `x` of each `self.x`, with `WHOLE`, and with "super" if it calls that."""
    foreign: set[str] = field(default_factory=set)
    """The attributes that it takes of anything but `self`."""
    assigned: set[str] = field(default_factory=set)
    """The attributes of `self` that it assigns, or names as in `self.register_buffer("x", ...)`."""


def of_nodes(roots: Iterable[ast.AST], receiver: str = "self") -> Vocabulary:
    found, receivers = Vocabulary(), 0
    for node in syntax.walk(*roots):
        if type(node) is ast.Name:
            found.words.add(node.id)
            receivers += node.id == receiver
        elif type(node) is ast.Attribute:
            found.words.add(node.attr)
            if type(node.value) is ast.Name and node.value.id == receiver:
                receivers -= 1
                found.own.add(node.attr)
                if type(node.ctx) is ast.Store:
                    found.assigned.add(node.attr)
            else:
                found.foreign.add(node.attr)
        elif type(node) is ast.Call:
            _note_call(found, node, receiver)
        elif type(node) is ast.keyword and node.arg:
            found.words.add(node.arg)
        elif type(node) is ast.Constant and type(node.value) is str and node.value.isidentifier():
            found.words.add(node.value)
    if "super" in found.called:
        found.own |= {WHOLE, "super"}
    if receivers or not _LISTING_PARTS.isdisjoint(found.own):
        found.own.add(WHOLE)
    return found


def _note_call(found: Vocabulary, call: ast.Call, receiver: str) -> None:
    found.called.add(syntax.last_name(call))
    node, last = call.func, ""
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        last = last or getattr(node, "attr", "")
        node = node.value
    if isinstance(node, ast.Name):
        found.calls.append((node.id, last))
        if node.id == receiver and call.args and isinstance(name := getattr(call.args[0], "value", 0), str):
            found.assigned.add(name)


def joined(parts: Iterable[Vocabulary]) -> Vocabulary:
    found = Vocabulary()
    for part in parts:
        found.words |= part.words
        found.called |= part.called
        found.calls += part.calls
        found.own |= part.own
        found.foreign |= part.foreign
        found.assigned |= part.assigned
    return found
