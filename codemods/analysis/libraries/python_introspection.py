"""The built-ins that look at objects and classes."""

from __future__ import annotations

from functools import reduce

from autograd_fix import facts
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import python_builtins, torch_parameters
from autograd_fix.analysis.python import classes, computed_names, conditions, lineage, registry, unresolved
from autograd_fix.analysis.python.iteration import any_item
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard, Unknown
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Choice,
    Class,
    Const,
    External,
    Instance,
    Items,
    Scalar,
    Super,
    Table,
    Truth,
    Value,
    constant,
    options,
)

_CONTAINER_TYPES = ("list", "tuple", "set", "dict")


@registry.function("super")
def _super(m: Machine, arguments: Arguments, at: Located) -> Value:
    function = m.frame.function
    instance = arguments.get(1) or m.frame.first_argument
    after = arguments.get(0) or (None if function is None else function.cls)
    return Super(instance, after) if instance is not None and isinstance(after, Class) else m.lost()


@registry.function("type")
def _type(m: Machine, arguments: Arguments, at: Located) -> Value:
    value = python_builtins.first(m, arguments)
    return value.cls if isinstance(value, Instance) and value.cls is not None else m.fresh()


@registry.function("getattr")
def _get_attribute(m: Machine, arguments: Arguments, at: Located) -> Value:
    if isinstance(names := arguments.get(1), Choice):
        return m.each(
            names,
            lambda each: _get_attribute(m, Arguments([arguments.values[0], each, *arguments.values[2:]]), at),
        )
    owner, name = python_builtins.first(m, arguments), constant(arguments.get(1))
    if (
        isinstance(name, str)
        and isinstance(given := arguments.get(1), Const)
        and given.is_setting
        and isinstance(owner, External)
    ):
        is_as_set = conditions.known(m, True, ("getattr", id(given)), given)
        return m.join([(is_as_set, m.attribute(owner, name, at)), (m.guards.negate(is_as_set), m.lost())])
    if isinstance(name, str):
        found = m.attribute(owner, name, at)
        is_plain = type(arguments.get(2)) is Const and arguments.get(2) is not NONE
        return Scalar() if is_plain and isinstance(found, Data) and found.kind is Kind.UNKNOWN else found
    if isinstance(owner, Instance):
        classes.build(m, owner)
        pattern = computed_names.pattern_of(arguments.get(1))
        fitting = [*_watched_methods(m, owner, pattern, at), *_candidates(m, owner, pattern)]
        return any_item(m, m.sequence(fitting), at)
    if isinstance(owner, Data):
        return m.attribute(owner, "#", at)
    return m.lost()


def _watched_methods(m: Machine, owner: Instance, pattern: str, at: Located) -> list[Value]:
    methods = lineage.methods(m, owner.cls) if owner.cls else ()
    names = (getattr(each.node, "name", "") for each in methods if each.watched)
    return [m.attribute(owner, name, at) for name in names if computed_names.may_be(name, pattern)]


def _candidates(m: Machine, owner: Instance, pattern: str) -> list[Value]:
    """The layers that fit the name, or else what is under study and anything at all."""
    found = computed_names.matching(owner, pattern)
    are_layers = all(isinstance(each, Instance) for value in found for each in options(value))
    if found and are_layers and not owner.deferred_constructors:
        return found
    watched = (pair for pair in owner.attributes.items() if pair[1].watched)
    return [*(value for key, value in watched if computed_names.may_be(key, pattern)), m.lost()]


@registry.function("setattr")
def _set_attribute(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner, name, value = (
        python_builtins.first(m, arguments),
        constant(arguments.get(1)),
        arguments.get(2) or NONE,
    )
    if isinstance(owner, Instance):
        classes.build(m, owner)
        key, pattern = (
            computed_names.key_for(m, arguments.get(1)),
            computed_names.pattern_of(arguments.get(1)),
        )
        for other, old in list(owner.attributes.items()) if key != name and not m.mode.constructing else ():
            is_alike = isinstance(value, (Const, Scalar)) and type(old) is Scalar
            # Another computed name is read by its pattern, which finds the new value too.
            is_read_with_it = other.startswith("#") and not (
                m.plan.trains and isinstance(old, (Data, Choice))
            )
            if not (is_alike or is_read_with_it) and computed_names.may_be(other, pattern):
                picks = m.guards.one_of(2, Unknown.GUESS)
                owner.put(other, m.overlay(old, m.join(zip(picks, (old, value), strict=True)), owner.born))
        owner.put(key, m.overlay(owner.attributes.get(key), value, owner.born))
    else:
        unresolved.call_escaping(m, Arguments([value]), at)
    return NONE


@registry.function("locals", "vars")
def _variables(m: Machine, arguments: Arguments, at: Located) -> Value:
    return unresolved.call_escaping(m, Arguments(arguments.values or list(m.frame.variables.values())), at)


@registry.function("hasattr")
def _has_attribute(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner, name = python_builtins.first(m, arguments), constant(arguments.get(1))
    if isinstance(owner, Instance) and name == "inplace" and torch_parameters.layer_type(owner) is not None:
        return Const(name in owner.attributes)
    if (
        isinstance(owner, Instance)
        and owner.cls is not None
        and isinstance(name, str)
        and lineage.find(m, owner.cls, name)
    ):
        return Const(True)
    if not isinstance(owner, Instance) or not isinstance(name, str):
        return Scalar()
    stored = owner.attributes.get(name)
    is_missing = isinstance(stored, Data) and stored.storage.is_missing
    as_before = m.paths.decide(("hasattr", owner, name, None if is_missing else stored))
    if stored and not is_missing and owner.cls and not classes.is_assigned_later(m, owner.cls, name):
        return Truth(as_before)  # the constructor has settled it
    holds = m.guards.decision()
    m.paths.assume_equal(holds, as_before)
    return Truth(holds)


@registry.function("isinstance")
def is_instance(m: Machine, arguments: Arguments, at: Located) -> Value:
    wanted = arguments.get(1) or NONE
    types = [item for _, item in wanted.entries] if isinstance(wanted, Items) else [wanted]

    def is_any(value: Value) -> Guard:
        return reduce(m.guards.either, (_is_a(m, value, each) for each in types), NEVER)

    return Truth(conditions.where(m, python_builtins.first(m, arguments), is_any))


def _is_a(m: Machine, value: Value, wanted: Value) -> Guard:
    name = registry.native_name(wanted.name) if isinstance(wanted, External) else None
    key = ("isinstance", id(value), name or id(wanted))
    is_tensor_type = name in ("torch.Tensor", "torch.FloatTensor", "torch.autograd.Variable")
    if isinstance(value, Data):
        if (
            value.kind is Kind.TENSOR
            and value.node is not None
            and (is_tensor_type or name in _CONTAINER_TYPES)
        ):
            return ALWAYS if is_tensor_type else NEVER
        holds = m.paths.decide(key, (value, wanted))
        value.base.is_layer |= name is not None and facts.layer(name.removeprefix("nn.")) is not None
        if name != "nn.Parameter":
            value.base.tensor_when = m.guards.both(
                value.base.tensor_when, holds if is_tensor_type else m.guards.negate(holds)
            )
        return holds
    if isinstance(value, (Items, Table)) and (name in _CONTAINER_TYPES or is_tensor_type):
        return int(name == ("dict" if isinstance(value, Table) else value.type_name))
    if isinstance(value, Instance) and not value.is_root and len(options(wanted)) == 1:
        if isinstance(wanted, Class):
            return int(value.cls is not None and wanted in lineage.ancestors(m, value.cls))
        if name is not None and name.startswith("nn.") and "._" not in name and value.native is not None:
            return int(name == value.native or (name == "nn.Module" and value.is_module))
    if name in ("str", "int", "float", "bool", *_CONTAINER_TYPES) or is_tensor_type:
        if isinstance(value, Const) and not value.is_setting:
            return int(
                type(value.value).__name__ == name or (name == "int" and isinstance(value.value, bool))
            )
        if not isinstance(value, (Scalar, Const, Instance)) or (is_tensor_type and isinstance(value, Scalar)):
            return NEVER
    return m.paths.decide(key, (value, wanted))


@registry.function("id")
def _identity(m: Machine, arguments: Arguments, at: Located) -> Value:
    escape(m, [data for value in arguments.values for _, data in m.tensors(value)], at)
    return Scalar()
