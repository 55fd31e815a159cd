"""Which of the project's classes an object may have that was handed in, or built from a registry.

The evidence is its annotation, a method or property that few classes have, or the number of its outputs.
Once a write depends on what it returned, that is also saved where a candidate saves it. A fault that
shows so is a suspect.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial
from itertools import islice

from autograd_fix.analysis import limits
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import classes, indexing, lineage, names, unresolved
from autograd_fix.analysis.python.iteration import unpack
from autograd_fix.analysis.state import graph, views
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import ALWAYS, Guard, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tape import Node
from autograd_fix.analysis.state.tensors import Candidates, Data, Grad, Kind, Origin
from autograd_fix.analysis.state.values import Arguments, Class, Const, Table, Value

Use = Callable[[Value], Value]
"""What the program does with the object, done to a candidate."""


def call(m: Machine, callee: Data, arguments: Arguments, at: Located) -> Value:
    """As `unresolved.call`."""
    result, count = unresolved.call(m, callee, arguments, at), _outputs(m, at)
    if not isinstance(result, Data) or result.node is None:
        return result
    if callee.base.annotation is not None:
        find = partial(_declared, m, callee)
    elif callee.storage.origin is Origin.ARGUMENT and m.plan.trains and count > 1:
        find = partial(_returning, m, m.spot(at).module.unit_at(at.lineno), count)
    else:
        return result
    return _try(m, callee, result, find, lambda model: m.call(model, _like(m, arguments), at), at)


def method(m: Machine, owner: Data, name: str, arguments: Arguments, result: Value, at: Located) -> Value:
    """`result` is what a call of the owner's method was taken to return."""
    is_given_or_held = bool(owner.storage.name) or owner.storage.origin is Origin.STATE
    if not isinstance(result, Data) or not is_given_or_held or hasattr(dict, name):
        return result

    def use(model: Value) -> Value:
        return m.call(m.attribute(model, name, at), _like(m, arguments), at)

    return _try(m, owner, result, partial(_defining, m, owner, name, False), use, at)


def attribute(m: Machine, owner: Data, name: str, result: Data, at: Located) -> Value:
    """`result` is what the owner's attribute was taken to hold, unless it is a property."""
    if not owner.storage.name or owner.is_view or owner.kind is not Kind.UNKNOWN:
        return result
    find = partial(_defining, m, owner, name, True)
    return _try(m, owner, result, find, lambda model: m.attribute(model, name, at), at)


def _try(
    m: Machine, owner: Data, result: Data, find: Callable[[], list[Class]], use: Use, at: Located
) -> Value:
    key = m.call_key(at)
    if key not in m.plan.demanded:
        result.candidates = Candidates(key, find)
        return result
    count = _outputs(m, at)
    outputs = [views.iterated(m, result, result.base, index, at) for index in range(count)] or [result]
    is_of_class = m.guards.both(m.path, m.paths.pick(owner.base, 2, Unknown.SETTING)[0])
    for cls in find() if m.mode.recording else ():
        shown = m.remembered((cls, at), partial(_run, m, cls, use, at))
        for output, own in zip(outputs, unpack(m, shown, count, at) if count else [shown], strict=True):
            if isinstance(output, Data):
                _save_alike(m, output, own, is_of_class)
    return m.sequence(outputs, "tuple") if count else result


def _save_alike(m: Machine, output: Data, own: Value, guard: Guard) -> None:
    if isinstance(own, Table):
        for key, value in own.entries.items():
            if isinstance(key, str):
                item = views.item(m, output, key)
                output.attributes = {**(output.attributes or {}), indexing.memo_key(Const(key)): item}
                _save_alike(m, item, value, guard)
        return
    saves = (save for _, data in m.tensors(own) for save in data.base.saves or ())
    save = next((each for each in saves if each.is_result and not each.presumed), None)
    if save is not None:
        parents = [(m.path, node) for node in output.nodes]
        output.node = Node(m.tape.tick(), save.node.spot, m.path, Grad.LIKELY, parents)
        output.show(Kind.TENSOR)
        again = graph.save(output.node, guard, output, save.op, Grad.LIKELY, save.expression)
        again.is_result = again.is_own = True


def _declared(m: Machine, owner: Data) -> list[Class]:
    if owner.base.annotation is None:
        return []
    module, node = owner.base.annotation
    value = m.evaluate_in(m.stack.module_frame(module), node)
    return [value] if isinstance(value, Class) else []


def _defining(m: Machine, owner: Data, name: str, as_property: bool) -> list[Class]:
    """A name that many classes define says nothing of which is meant."""
    program = m.context.program
    if not program.defines_method(name):
        return []
    found = _declared(m, owner)
    if not found and len(paths := program.files_with(f"def {name}(")) <= limits.CANDIDATE_MODELS:
        modules = filter(None, map(program.context, sorted(paths)))
        found = _classes_of(m, [unit for module in modules for unit in module.methods_named(name)])
    members = ((cls, lineage.find(m, cls, name)) for cls in found if len(found) <= limits.CANDIDATE_MODELS)
    return [cls for cls, own in members if own and ("property" in syntax.decorators(own[1])) == as_property]


def _returning(m: Machine, caller: Unit, count: int) -> list[Class]:
    """The models near the caller whose `forward` returns a tuple of this length."""
    program = m.context.program
    paths = sorted(program.imports.imported(caller.module.path))
    others = (program.context(path) for path in paths if "def forward(" in program.text(path))
    forwards = (
        unit for each in (caller.module, *filter(None, others)) for unit in each.methods_named("forward")
    )
    fitting = (unit for unit in forwards if count in _tuple_lengths(unit))
    return _classes_of(m, list(islice(fitting, limits.CANDIDATE_MODELS)))


def _tuple_lengths(unit: Unit) -> set[int]:
    returned = (each.value for each in syntax.own_statements(unit.body) if isinstance(each, ast.Return))
    return {len(value.elts) for value in returned if isinstance(value, ast.Tuple)}


def _classes_of(m: Machine, methods: list[Unit]) -> list[Class]:
    found = (names.definition(m, unit.module, unit.classes[-1]) for unit in methods)
    return [cls for cls in found if isinstance(cls, Class)]


def _outputs(m: Machine, at: Located) -> int:
    """Into how many names the result is unpacked."""
    statement = m.frame.statement
    if not isinstance(statement, ast.Assign) or statement.value is not at:
        return 0
    parts = getattr(statement.targets[0], "elts", ())
    return 0 if any(isinstance(each, ast.Starred) for each in parts) else len(parts)


def _like(m: Machine, arguments: Arguments) -> Arguments:
    """Inputs of the candidate's own, so that it leaves the program's alone."""
    return Arguments(
        [m.fresh(Kind.UNKNOWN if index else Kind.TENSOR) for index in range(len(arguments.values))]
    )


def _run(m: Machine, cls: Class, use: Use, at: Located) -> Value:
    """The calls that its method makes into the project are deferred."""
    frame = Frame(m.frame.module, ALWAYS)
    frame.called_at, frame.depth, frame.key = m.spot(at), m.frame.depth + 1, hash(id(cls.node))
    frame.is_candidate, frame.is_own, frame.allowance = True, False, 1
    m.budget.renew_calls()
    with m.stack.enter(frame, in_loops=False), m.paths.only(ALWAYS), m.mode.scope(guessing=True):
        outputs = use(classes.instantiate(m, cls, Arguments(more_keywords=m.fresh()), at))
    m.budget.renew_calls()
    return outputs
