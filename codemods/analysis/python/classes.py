"""The project's classes: their lineage, their construction and their attributes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Definition
from autograd_fix.analysis.libraries import torch_layers
from autograd_fix.analysis.python import functions, unresolved
from autograd_fix.analysis.python.names import definition, module_frame, soften
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import keep, make_state, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Kind, Origin
from autograd_fix.analysis.state.values import (
    Arguments,
    Class,
    External,
    Function,
    Instance,
    Method,
    Partial,
    Value,
    options,
)

_NOT_A_PARENT = ("object", "abc.", "typing.Generic", "typing.Protocol")


def lineage(m: Machine, cls: Class) -> list[Class]:
    """The class and its ancestors in the project, in the order in which attributes are looked up."""
    if cls.lineage is None:
        cls.lineage = [cls]  # a class that seems to derive from itself ends here
        found, natives = [cls], []
        for base in cls.node.bases:
            head = base.value if isinstance(base, ast.Subscript) else base
            for parent in options(_evaluate_in(m, cls, head))[:1] if syntax.dotted(head) else ():
                if isinstance(parent, Class) and parent is not cls:
                    found += lineage(m, parent)
                    natives += [parent.native] if parent.native else []
                elif not (isinstance(parent, External) and parent.name.startswith(_NOT_A_PARENT)):
                    natives.append(
                        torch_layers.native_name(parent.name) if isinstance(parent, External) else "unknown"
                    )
        cls.lineage = [
            each for index, each in enumerate(found) if each is cls or each not in found[index + 1 :]
        ]
        natives.sort(key=lambda name: (not name.startswith("nn."), name == "nn.Module"))
        cls.native = natives[0] if natives else None
        is_known = cls.native is None or cls.native.startswith(torch_layers.NATIVE_PREFIXES)
        is_named_so = any(
            syntax.last_name(base).endswith("Module") for each in cls.lineage for base in each.node.bases
        )
        if not is_known and (is_named_so or any("forward" in _definitions(each) for each in cls.lineage)):
            cls.native = "nn.Module"
    return cls.lineage


def _definitions(cls: Class) -> dict[str, ast.stmt]:
    return cls.module.members(cls.node).definitions


def _evaluate_in(m: Machine, cls: Class, node: ast.expr) -> Value:
    return m.evaluate_in(cls.closure or module_frame(m, cls.module), node)


def find(m: Machine, cls: Class, name: str, after: Class | None = None) -> tuple[Class, ast.stmt] | None:
    ancestors = lineage(m, cls)
    for each in ancestors[ancestors.index(after) + 1 :] if after in ancestors else ancestors:
        if name in _definitions(each):
            return each, _definitions(each)[name]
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
    names = dict.fromkeys(name for each in lineage(m, cls) for name in _definitions(each))
    return filter(None, (method(m, cls, name) for name in names))


def may_reach_hot(m: Machine, instance: Instance, start: Function) -> bool:
    """Whether a method, or one that it calls, mentions a part of the object that is under study."""
    pending, seen = [start], {start.node}
    while pending:
        function = pending.pop()
        names = function.module.own_attributes(function.node)
        if function.hot or ("" in names and (not m.constructing or "super" in names)):
            return True
        for name in names:
            if name in instance.attributes:
                if instance.attributes[name].hot:
                    return True
            elif (other := method(m, instance.cls, name)) and other.node not in seen:
                seen.add(other.node)
                pending.append(other)
    return False


def uses_state(m: Machine, cls: Class, start: Function) -> bool:
    """Whether a method may depend on what the constructor built, beyond the settings that it stored."""
    names = start.module.own_attributes(start.node)
    built = "\n".join(
        each.module.text_of(found)
        for each in lineage(m, cls)
        if (found := _definitions(each).get("__init__"))
    )
    is_built = (
        name for name in names if re.search(rf"self\.{name}\b[^=\n]*=[^\n]*[(\[{{]|[\"']{name}[\"']", built)
    )
    return (
        "" in names
        or getattr(start.node, "name", "") == "forward"
        or any(is_built)
        or any(method(m, cls, name) for name in names)
    )


def member(m: Machine, owner: Value, found: tuple[Class, ast.stmt], at: Located) -> Value:
    """A class's member, as reached through an instance or through the class."""
    cls, statement = found
    if isinstance(statement, ast.ClassDef):
        return definition(m, cls.module, statement)
    if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
        is_alias = isinstance(statement.value, ast.Name) and statement.value.id in _definitions(cls)
        other = (
            _definitions(cls)[statement.value.id]
            if isinstance(statement.value, ast.Name) and is_alias
            else None
        )
        if isinstance(other, Definition):
            return member(m, owner, (cls, other), at)
        value = _evaluate_in(m, cls, statement.value)
        make_state(m, [value])
        return soften(value)
    assert isinstance(statement, Definition)
    function, decorators = function_of(m, cls, statement), syntax.decorators(statement)
    if "classmethod" in decorators:
        return Partial(function, Arguments([owner.cls or cls if isinstance(owner, Instance) else owner]))
    if "staticmethod" in decorators or not isinstance(owner, Instance):
        return function
    if any(name.endswith("property") for name in decorators):
        return functions.call(m, function, Arguments([owner]), at)
    return Partial(function, Arguments([owner]))


def instantiate(m: Machine, cls: Class, arguments: Arguments, at: Located) -> Instance:
    ancestors = lineage(m, cls)
    instance = Instance(m.path, cls, cls.native)
    instance.pending = arguments, m.spot(at)
    torch_layers.give_content(m, instance)
    values = arguments.everything()
    instance.hot = any(each.hot for each in ancestors) or any(value.hot for value in values)
    instance.holds_data = any(value.holds_data for value in values)
    is_given_tensors = (
        instance.holds_data
        and not instance.is_module
        and any(
            data.kind is Kind.TENSOR
            for _, data in tensors_inside(m, [v for v in values if not isinstance(v, Instance)])
        )
    )
    if instance.hot or is_given_tensors or (m.plan.trains and m.steps < m.plan.budget):
        build(m, instance)
    return instance


def build(m: Machine, instance: Instance) -> None:
    if instance.pending is None or instance.cls is None:
        return
    (arguments, spot), instance.pending = instance.pending, None
    saved = m.frame, m.path, m.recording, m.loops
    m.frame, m.path, m.loops = spot.frame, instance.born, []
    is_module = instance.is_module
    m.constructing += is_module
    try:
        constructor = method(m, instance.cls, "__init__")
        if constructor is not None:
            functions.call(m, constructor, arguments.after(instance), spot.node, needed=True)
        elif instance.native is not None and instance.native.startswith(torch_layers.NATIVE_PREFIXES):
            torch_layers.initialise(m, instance, arguments, spot.node)
        elif instance.children is not None:
            keep(m, arguments.everything(), spot.node)
        else:
            _fill_fields(m, instance, instance.cls, arguments, spot.node)
    finally:
        m.frame, m.path, m.recording, m.loops = saved
        m.constructing -= is_module


def _fill_fields(m: Machine, instance: Instance, cls: Class, arguments: Arguments, at: Located) -> None:
    """A dataclass or a named tuple."""
    fields = {
        name: (each, default)
        for each in lineage(m, cls)[::-1]
        for name, default in each.module.members(each.node).fields
    }
    values = dict(zip(fields, arguments.values, strict=False)) | arguments.keywords
    for name, (each, default) in fields.items():
        if name not in values and isinstance(default, ast.Call):
            factory = next((k.value for k in default.keywords if k.arg == "default_factory"), None)
            values[name] = (
                m.fresh() if factory is None else m.call(_evaluate_in(m, each, factory), Arguments(), at)
            )
    for name, value in values.items():
        instance.put(name, value)
    extra = [
        *arguments.values[len(fields) :],
        *filter(None, (arguments.more_values, arguments.more_keywords)),
    ]
    instance.children = m.sequence(
        [*(values[name] for name in {**fields, **values} if name in values), *extra]
    )
    instance.children.exact = instance.native == "typing.NamedTuple" and len(values) == len(fields)
    if (after := method(m, cls, "__post_init__")) and instance.native is None:
        functions.call(m, after, Arguments([instance]), at)


def attribute(m: Machine, instance: Instance, name: str, at: Located) -> Value:
    if instance.pending is not None:
        build(m, instance)
    value = instance.attributes.get(name)
    if value is not None:
        return m.narrow(value)
    cls = instance.cls
    if name == "__items__":
        iterate = method(m, cls, "__iter__")
        if iterate is not None:
            return functions.call(m, iterate, Arguments([instance]), at)
        if instance.children is not None:
            return instance.children
    if name == "__dict__":
        keep(m, instance.attributes.values(), at)
        return m.lost()
    if name == "__class__" and cls is not None:
        return cls
    if cls is not None and (found := find(m, cls, name)):
        value = member(m, instance, found, at)
        if not isinstance(found[1], Definition):
            instance.put(name, value)
        return value
    value = torch_layers.attribute(m, instance, name, at)
    if value is None:
        value = _out_of_sight(m, instance, name)
    if not isinstance(value, Method) and name != "_modules":
        instance.put(name, value)
    return value


def _out_of_sight(m: Machine, instance: Instance, name: str) -> Data:
    data = m.fresh(origin=Origin.STATE)
    data.in_module = instance.is_module
    if instance.cls is not None and is_assigned_later(m, instance.cls, name):
        data.storage.sources = instance.unfollowed
    return data


def intercepts(m: Machine, cls: Class, name: str) -> bool:
    """Whether assigning to this attribute runs the class's own code."""
    found = find(m, cls, name)
    return found is not None and "property" in syntax.decorators(found[1])


def is_assigned_later(m: Machine, cls: Class, name: str) -> bool:
    return any(name in each.module.assigned_later(each.node) for each in lineage(m, cls))


def call_instance(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    key = m.call_key(at)
    if instance.pending is not None:
        is_wanted = (
            m.frame.allowance > 0 or key in m.plan.demanded or any(v.hot for v in arguments.everything())
        )
        if not is_wanted or m.steps > m.plan.budget:
            m.exhausted |= is_wanted
            return unresolved.put_off(m, key, arguments.after(instance), at)
        build(m, instance)
    own = method(m, instance.cls, "__call__")
    if own is not None:
        return functions.call(m, own, arguments.after(instance), at)
    forward = method(m, instance.cls, "forward") if instance.is_module else None
    if forward is None:
        return torch_layers.with_hooks(
            m, instance, arguments, at, lambda given: torch_layers.forward(m, instance, given, at)
        )
    return torch_layers.with_hooks(
        m,
        instance,
        arguments,
        at,
        lambda given: functions.call(m, forward, given.after(instance), at),
    )
