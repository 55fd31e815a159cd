"""The parts of the standard library through which tensors, layers and optimizers travel."""

from __future__ import annotations

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.libraries import python_builtins, torch_module
from autograd_fix.analysis.python import containers, registry, unresolved
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import escape
from autograd_fix.analysis.state.tensors import Data, Grad
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Choice,
    Const,
    External,
    Holder,
    Instance,
    Items,
    Method,
    Mode,
    Partial,
    Scalar,
    Table,
    Value,
    constant,
)

_PLAIN = frozenset({
    "print", "int", "float", "str", "repr", "round", "any", "all", "hash", "format", "callable",
    "issubclass", "divmod", "ord", "chr", "open", "input", "bytes", "random.random", "random.randint",
    "random.uniform", "random.randrange", "random.gauss", "random.seed",
})  # fmt: skip
_PLAIN_MODULES = frozenset({"math", "os", "time", "re", "warnings", "logging", "sys", "string", "statistics"})


@registry.function(*_PLAIN)
def _plain(m: Machine, arguments: Arguments, at: Located) -> Value:
    unresolved.look_at(m, arguments.everything(), at)
    return Scalar()


@registry.package(*_PLAIN_MODULES)
def _of_plain_module(m: Machine, name: str, arguments: Arguments, at: Located) -> Value:
    return _plain(m, arguments, at)


@registry.native("list", "dict", "collections.deque", "collections.UserList", "collections.UserDict")
class Container(registry.Native):
    """The base of one of the project's own containers."""

    has_constructor = False

    def create(self, m: Machine, instance: Instance) -> None:
        instance.children = (
            Table(m.path) if instance.native in ("dict", "collections.UserDict") else m.sequence([])
        )
        instance.adopt(instance.children)

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        return Method(instance.children, name) if instance.children and name in containers.METHODS else None


@registry.method("enter_context")
def _enter_context(m: Machine, stack: Value, arguments: Arguments, at: Located) -> Value:
    m.mode.enter(arguments.get(0) or NONE)  # the `with` of the exit stack ends it
    return m.lost()


@registry.function("typing.cast")
def _cast(m: Machine, arguments: Arguments, at: Located) -> Value:
    return arguments.get(1) or m.lost()


@registry.function("contextlib.nullcontext", "contextlib.suppress")
def _no_context(m: Machine, arguments: Arguments, at: Located) -> Value:
    return Mode()


@registry.function("collections.defaultdict", "collections.Counter")
def _default_dict(m: Machine, arguments: Arguments, at: Located) -> Value:
    table = Table(m.path)
    table.factory = arguments.values[0] if arguments.values else External("int")
    return table


@registry.function("types.SimpleNamespace", "argparse.Namespace")
def _namespace(m: Machine, arguments: Arguments, at: Located) -> Value:
    instance = Instance(m.path, None, None)
    for name, value in arguments.keywords.items():
        instance.put(name, value)
    return instance


@registry.function("collections.namedtuple")
def _named_tuple_class(m: Machine, arguments: Arguments, at: Located) -> Value:
    given = arguments.get(1, "field_names")
    parts = [item for _, item in given.entries] if isinstance(given, Items) and given.exact else [given]
    spelt = [name for name in map(constant, parts) if isinstance(name, str)]
    if len(spelt) < len(parts):
        return unresolved.call_escaping(m, arguments, at)
    fields = " ".join(spelt).replace(",", " ")
    return Partial(External("collections.namedtuple()"), Arguments([Const(fields)]))


@registry.function("collections.namedtuple()")
def _named_tuple(m: Machine, arguments: Arguments, at: Located) -> Value:
    fields, given = str(constant(arguments.get(0))).split(), arguments.tail()
    values = [given.get(position, name) for position, name in enumerate(fields)]
    if None in values:
        return unresolved.call_escaping(m, given, at)
    made = m.sequence(list(filter(None, values)), "tuple")
    made.fields = tuple(fields)
    return made


@registry.function("functools.partial")
def _partial(m: Machine, arguments: Arguments, at: Located) -> Value:
    rest = arguments.tail()
    rest.nodes = {}
    return Partial(python_builtins.first(m, arguments), rest)


@registry.function("types.MethodType")
def _bound(m: Machine, arguments: Arguments, at: Located) -> Value:
    return _partial(m, arguments, at)


@registry.function("functools.lru_cache", "functools.cache")
def _cache(m: Machine, arguments: Arguments, at: Located) -> Value:
    function = arguments.get(0)
    if function is None or isinstance(function, (Const, Scalar)):
        return External("functools.cache")
    return Partial(External("functools.cache()"), Arguments([function]))


@registry.function("functools.cache()")
def _cached(m: Machine, arguments: Arguments, at: Located) -> Value:
    result = m.call(arguments.values[0], arguments.tail(), at)
    escape(m, [result], at)
    return result


@registry.function("operator.attrgetter")
def _getter(m: Machine, arguments: Arguments, at: Located) -> Value:
    return Partial(External("operator.attrgetter()"), Arguments(arguments.values[:1]))


@registry.function("operator.attrgetter()")
def _get(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner = arguments.get(1)
    return torch_module.submodule(m, owner, arguments.get(0), at) if isinstance(owner, Instance) else m.lost()


@registry.function("copy.deepcopy")
def _deep_copy(m: Machine, arguments: Arguments, at: Located) -> Value:
    unresolved.look_at(m, arguments.values, at)
    return _copied(m, python_builtins.first(m, arguments), at, {})


def _copied(m: Machine, value: Value, at: Located, copies: dict[Value, Value]) -> Value:
    """`copy.deepcopy`."""
    if value in copies:
        return copies[value]
    if isinstance(value, Choice):
        return Choice([(guard, _copied(m, option, at, copies)) for guard, option in value.options])
    if isinstance(value, Data):
        new = copies[value] = m.fresh(value.kind, min(value.grad, Grad.MAYBE))
        new.dtype, new.flag, new.watched, new.in_module = (
            value.dtype,
            value.flag,
            value.watched,
            value.in_module,
        )
        new.storage.returned_by = value.storage.returned_by
        if value.base.leaf is not None:
            graph.make_leaf(m, new, at, value.grad).base.is_parameter = value.base.is_parameter
            new.storage.origin = value.storage.origin
        return new
    if not isinstance(value, Holder):
        return value
    holder = copies[value] = object.__new__(type(value))
    holder.__dict__.update(value.__dict__, owners=())
    if isinstance(holder, Items):
        holder.entries = [(guard, _copied(m, item, at, copies)) for guard, item in holder.entries]
    elif isinstance(holder, Table):
        holder.computed_keys = {}
        holder.entries = {key: _copied(m, item, at, copies) for key, item in holder.entries.items()}
    elif isinstance(holder, Instance):
        holder.attributes = {name: _copied(m, item, at, copies) for name, item in holder.attributes.items()}
        children = None if holder.children is None else _copied(m, holder.children, at, copies)
        holder.children = children if isinstance(children, (Items, Table)) else None
    return holder
