"""Objects of the project's classes: their construction, their attributes and their calls."""

from __future__ import annotations

import ast
from functools import partial

from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.source_files import Definition
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import computed_names, following, functions, lineage, registry, unresolved
from autograd_fix.analysis.python.iteration import any_item
from autograd_fix.analysis.python.names import as_setting, definition
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape, make_state, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Kind, Origin
from autograd_fix.analysis.state.values import (
    Arguments,
    Class,
    Instance,
    Items,
    Method,
    Partial,
    Table,
    Value,
)


def member(m: Machine, owner: Value, found: tuple[Class, ast.stmt], at: Located) -> Value:
    """A class's member, as reached through an instance or through the class."""
    cls, statement = found
    if isinstance(statement, ast.ClassDef):
        return definition(m, cls.module, statement)
    if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
        other = cls.definitions.get(statement.value.id) if isinstance(statement.value, ast.Name) else None
        if isinstance(other, Definition):
            return member(m, owner, (cls, other), at)
        value = lineage.evaluate_in(m, cls, statement.value)
        make_state(m, [value])
        if isinstance(value, (Items, Table)) and not value.entries:
            value.rest = m.fresh(origin=Origin.STATE)  # other code fills it
        return as_setting(value)
    assert isinstance(statement, Definition)
    function, decorators = lineage.function_of(m, cls, statement), syntax.decorators(statement)
    if "classmethod" in decorators:
        return Partial(function, Arguments([owner.cls or cls if isinstance(owner, Instance) else owner]))
    if "staticmethod" in decorators or not isinstance(owner, Instance):
        return function
    if syntax.is_property(statement):
        return functions.call(m, function, Arguments([owner]), at)
    return Partial(function, Arguments([owner]))


def instantiate(m: Machine, cls: Class, arguments: Arguments, at: Located) -> Instance:
    ancestors = lineage.ancestors(m, cls)
    instance = Instance(m.path, cls, cls.native)
    instance.pending, instance.key = (arguments, m.spot(at)), m.call_key(at)
    registry.behaviour(cls.native).create(m, instance)
    values = arguments.everything()
    instance.watched = any(each.watched for each in ancestors) or any(value.watched for value in values)
    instance.holds_data = any(value.holds_data for value in values)
    is_given_tensors = (
        instance.holds_data
        and not instance.is_module
        and any(
            data.kind is Kind.TENSOR
            for _, data in tensors_inside(m, [v for v in values if not isinstance(v, Instance)])
        )
    )
    if instance.watched or is_given_tensors or (m.plan.follows_hooks and _registers_a_hook(m, cls)):
        build(m, instance)
    return instance


def _registers_a_hook(m: Machine, cls: Class) -> bool:
    constructor = lineage.method(m, cls, "__init__")
    return constructor is not None and m.context.program.hooking.includes(
        constructor.module, constructor.node
    )


def build(m: Machine, instance: Instance) -> None:
    if instance.pending is None or instance.cls is None:
        return
    (arguments, spot), instance.pending = instance.pending, None
    native, assigned = registry.behaviour(instance.native), dict(instance.attributes)
    if not m.budget.covers_calls and (skipped := lineage.method(m, instance.cls, "__init__")):
        m.stack.note_exhausted(skipped)
        m.stack.note_skipped(skipped, arguments.everything())
        instance.is_lost = True
        unresolved.give_up(m, arguments)
        return
    with (
        m.stack.enter(spot.frame, in_loops=False),
        m.paths.only(instance.born),
        m.mode.scope(constructing=m.mode.constructing or instance.is_module, recording=True),
    ):
        constructor = lineage.method(m, instance.cls, "__init__")
        if constructor is not None:
            functions.call(m, constructor, arguments.after(instance), spot.node, needed=True)
        elif native.has_constructor:
            native.initialise(m, instance, arguments, spot.node)
        elif instance.children is not None:
            escape(m, arguments.everything(), spot.node)
        else:
            _fill_fields(m, instance, instance.cls, arguments, spot.node)
    instance.attributes.update(assigned)
    if instance.gradient_limit is not None:
        graph.limit_gradient(m, instance, instance.gradient_limit)


def _fill_fields(m: Machine, instance: Instance, cls: Class, arguments: Arguments, at: Located) -> None:
    """A dataclass or a named tuple."""
    fields = {
        name: (each, default)
        for each in lineage.ancestors(m, cls)[::-1]
        for name, default in each.module.members(each.node).fields
    }
    values = dict(zip(fields, arguments.values, strict=False)) | arguments.keywords
    for name, (each, default) in fields.items():
        if name not in values and isinstance(default, ast.Call):
            factory = next((k.value for k in default.keywords if k.arg == "default_factory"), None)
            values[name] = (
                m.fresh()
                if factory is None
                else m.call(lineage.evaluate_in(m, each, factory), Arguments(), at)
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
    if (after := lineage.method(m, cls, "__post_init__")) and instance.native is None:
        if len(after.node.args.args) > 1:
            escape(m, arguments.everything(), at)  # some of them are for it alone
        functions.call(m, after, Arguments([instance]), at)


def attribute(m: Machine, instance: Instance, name: str, at: Located) -> Value:
    if instance.pending is not None and instance.cls is not None and name not in instance.attributes:
        found = lineage.find(m, instance.cls, name)
        if found is not None and isinstance(found[1], Definition) and not instance.watched:
            return member(m, instance, found, at)
        if instance.native == "nn.Module" and found is None and m.plan.trains and not m.plan.follows_models:
            inherited = registry.behaviour(instance.native).attribute(m, instance, name, at)
            if isinstance(inherited, Method):
                return inherited
        if following.needs_building(m, instance, name):
            build(m, instance)
        else:
            return m.remembered((instance, name), partial(_out_of_sight, m, instance, name))
    value = instance.attributes.get(name)
    if value is not None:
        return m.narrow(value)
    cls = instance.cls
    if name == "__items__":
        iterate = lineage.method(m, cls, "__iter__")
        if iterate is not None:
            return functions.call(m, iterate, Arguments([instance]), at)
        if instance.children is not None:
            return instance.children
    if name == "__dict__":
        escape(m, instance.attributes.values(), at)
        return m.lost()
    if name == "__class__" and cls is not None:
        return cls
    if cls is not None and (found := lineage.find(m, cls, name)):
        value = member(m, instance, found, at)
        if not isinstance(found[1], Definition):
            instance.put(name, value)
        return value
    value = registry.behaviour(instance.native).attribute(m, instance, name, at)
    if value is None:
        fitting = computed_names.set_by_pattern(instance, name)
        value = any_item(m, m.sequence(fitting), at) if fitting else _out_of_sight(m, instance, name)
    if not isinstance(value, Method) and name != "_modules":
        instance.put(name, value)
    return value


def _out_of_sight(m: Machine, instance: Instance, name: str) -> Data:
    data = m.fresh(origin=Origin.LOST if instance.is_lost else Origin.STATE)
    data.in_module, data.storage.is_missing = instance.is_module, True
    data.storage.returned_by = (instance.key,) if instance.pending else instance.deferred_constructors
    if instance.cls is not None and is_assigned_later(m, instance.cls, name):
        data.storage.is_reassigned = True
        data.storage.returned_by += instance.unfollowed
    return data


def intercepts(m: Machine, cls: Class, name: str) -> bool:
    """Whether assigning to this attribute runs the class's own code, or may reach another object."""
    found, known = lineage.find(m, cls, name), m.context.traits
    if (cls, intercepts) not in known:
        constructor = lineage.method(m, cls, "__init__")
        is_shared = constructor and "__dict__" in constructor.module.own_attributes(constructor.node)
        is_special = any(lineage.find(m, cls, special) for special in ("__new__", "__setattr__"))
        known[cls, intercepts] = bool(is_shared) or is_special
    return known[cls, intercepts] or (found is not None and "property" in syntax.decorators(found[1]))


def is_read_only(m: Machine, instance: Instance) -> bool:
    """A named tuple, or a frozen dataclass."""
    classes = lineage.ancestors(m, instance.cls) if instance.cls else ()
    calls = (call for each in classes for call in each.node.decorator_list if isinstance(call, ast.Call))
    keywords = (keyword for call in calls for keyword in call.keywords)
    return instance.native == "typing.NamedTuple" or any(
        each.arg == "frozen" and syntax.is_true(each.value) for each in keywords
    )


def is_assigned_later(m: Machine, cls: Class, name: str) -> bool:
    return any(each.module.assigns_later(each.node, name) for each in lineage.ancestors(m, cls))


def call_instance(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    own = lineage.method(m, instance.cls, "__call__")
    if instance.pending is not None:
        key, main = m.call_key(at), own or lineage.method(m, instance.cls, "forward")
        is_wanted = following.urgency(m, main, arguments.after(instance), key) is not following.Urgency.NONE
        if not is_wanted or not m.budget.covers_calls:
            if main is not None:
                m.stack.note_skipped(main, arguments.everything() if is_wanted else ())
                if is_wanted:
                    m.stack.note_exhausted(main)
            return unresolved.defer(m, key, arguments.after(instance), at)
        build(m, instance)
    if own is not None:
        return functions.call(m, own, arguments.after(instance), at)
    result = registry.behaviour(instance.native).call(m, instance, arguments, at)
    return result or call_unseen(m, instance, arguments, at)


def call_unseen(m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value:
    """Call an object whose class does its work out of sight."""
    stand_in = attribute(m, instance, "__forward__", at)
    return unresolved.call(m, stand_in if isinstance(stand_in, Data) else None, arguments, at)
