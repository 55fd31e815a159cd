"""The built-ins and standard functions through which tensors, layers and optimizers travel."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import reduce

from autograd_fix.analysis.libraries import torch_layers, torch_module
from autograd_fix.analysis.python import classes, conditions, containers, operators, unresolved
from autograd_fix.analysis.python.iteration import Counting, Turns, any_item, collected, turns
from autograd_fix.analysis.python.names import soften
from autograd_fix.analysis.state.frames import Located
from autograd_fix.analysis.state.guards import ALWAYS, NEVER, Guard
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.references import read, tensors_inside
from autograd_fix.analysis.state.tensors import Data, Kind
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Class,
    Const,
    External,
    Instance,
    Items,
    Mode,
    Partial,
    Scalar,
    Super,
    Table,
    Truth,
    Value,
    constant,
    options,
)

Handler = Callable[[Machine, Arguments, Located], Value]
HANDLERS: dict[str, Handler] = {}
PLAIN = frozenset({
    "print", "int", "float", "str", "repr", "round", "any", "all", "id", "hash", "format", "callable",
    "issubclass", "divmod", "ord", "chr", "open", "input", "bytes", "random.random", "random.randint",
    "random.uniform", "random.randrange", "random.gauss", "random.seed",
})  # fmt: skip
PLAIN_MODULES = frozenset({"math", "os", "time", "re", "warnings", "logging", "sys", "string", "statistics"})
_MAX_UNROLLED = 4
_MAX_UNROLLED_NESTED = 2
_CONTAINER_TYPES = ("list", "tuple", "set", "dict")


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _first(m: Machine, arguments: Arguments) -> Value:
    return arguments.values[0] if arguments.values else m.sequence([])


@handles("range", "tqdm.trange")
def _range(m: Machine, arguments: Arguments, at: Located) -> Value:
    for _, data in tensors_inside(m, arguments.values):
        data.base.used_as_number = True
    unresolved.look_at(m, arguments.values, at)
    bounds = [constant(value) for value in arguments.values]
    numbers = [bound for bound in bounds if isinstance(bound, int)]
    items = m.sequence([], "range")
    first = 0 if len(bounds) == 1 else bounds[0] if len(bounds) == 2 else None
    items.rest = Counting(first) if isinstance(first, int) else Scalar()
    if bounds and len(numbers) == len(bounds) <= 3 and numbers[2:] != [0] and max(map(abs, numbers)) < 10**9:
        values = range(*numbers)
        is_setting = any(isinstance(value, Const) and value.soft for value in arguments.values)
        limit = _MAX_UNROLLED if len(m.loops) < _MAX_UNROLLED_NESTED else 1
        if len(values) <= limit and not is_setting:
            return m.sequence(map(Const, values), "range")
        items.endless = len(values) > 1 and not is_setting
    return items


@handles("len")
def _length(m: Machine, arguments: Arguments, at: Located) -> Value:
    value = _first(m, arguments)
    value = value.children or value if isinstance(value, Instance) else value
    for guard, data in m.tensors(value):
        read(m, guard, data, at, only_shape=True)
    if isinstance(value, Items) and value.exact and value.rest is None and not value.unfollowed:
        return Const(len(value.entries))
    return Scalar()


@handles("bool")
def _boolean(m: Machine, arguments: Arguments, at: Located) -> Value:
    value = _first(m, arguments)
    return value if value.hot else Truth(conditions.truth(m, value, at))


def _collector(type_name: str, is_ordered: bool = True) -> Handler:
    def collect(m: Machine, arguments: Arguments, at: Located) -> Value:
        source = _first(m, arguments)
        if isinstance(source, Scalar):
            return Scalar()
        items = collected(m, turns(m, source, at), type_name)
        items.exact &= is_ordered
        items.is_bounded = arguments.get(1, "maxlen") not in (None, NONE)
        return items

    return collect


HANDLERS |= {name: _collector(name) for name in ("list", "tuple")}
HANDLERS |= {name: _collector("list", False) for name in ("set", "frozenset", "sorted", "collections.deque")}


@handles("iter", "itertools.cycle", "itertools.islice", "random.sample", "random.choices")
def _unordered(m: Machine, arguments: Arguments, at: Located) -> Value:
    source = _first(m, arguments)
    return source if isinstance(source, Data) else _collector("list", False)(m, arguments, at)


@handles("filter")
def _filter(m: Machine, arguments: Arguments, at: Located) -> Value:
    return _unordered(m, arguments.tail(), at)


@handles("tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.autonotebook.tqdm")
def _progress(m: Machine, arguments: Arguments, at: Located) -> Value:
    return arguments.values[0] if arguments.values else m.fresh()


@handles("typing.cast")
def _cast(m: Machine, arguments: Arguments, at: Located) -> Value:
    return arguments.get(1) or m.lost()


@handles("contextlib.nullcontext", "contextlib.suppress")
def _no_context(m: Machine, arguments: Arguments, at: Located) -> Value:
    return Mode()


@handles("next", "random.choice")
def _any(m: Machine, arguments: Arguments, at: Located) -> Value:
    return any_item(m, _first(m, arguments), at)


@handles("reversed")
def _reversed(m: Machine, arguments: Arguments, at: Located) -> Value:
    found = turns(m, _first(m, arguments), at)
    return collected(m, Turns(found.items[::-1], found.exact))


@handles("enumerate")
def _enumerate(m: Machine, arguments: Arguments, at: Located) -> Value:
    found = turns(m, _first(m, arguments), arguments.nodes.get(0, at))
    start = constant(arguments.get(1, "start") or Const(0))
    pairs: list[tuple[Guard, Value]] = []
    for number, (guard, item) in enumerate(found.items):
        index: Value = Const(start + number) if isinstance(start, int) else Scalar()
        index = index if found.exact else soften(index)
        pairs.append((guard, m.sequence([index, item], "tuple")))
    return collected(m, Turns(pairs, found.exact))


@handles("zip", "itertools.zip_longest")
def _zip(m: Machine, arguments: Arguments, at: Located) -> Value:
    if arguments.more_values is not None or not arguments.values:
        return unresolved.entangle(m, arguments, at)
    columns = [turns(m, value, arguments.nodes.get(n, at)) for n, value in enumerate(arguments.values)]
    lengths = [len(column.items) for column in columns]
    exact = [length for length, column in zip(lengths, columns, strict=True) if column.exact]
    count = 0 if not min(lengths) else min(exact) if exact else max(lengths)
    rows: list[tuple[Guard, Value]] = []
    for number in range(count):
        guard = m.path
        row: list[Value] = []
        for source, column in zip(arguments.values, columns, strict=True):
            if number >= len(column.items):
                column.items += turns(m, source, arguments.nodes.get(len(row), at)).items
            when, item = column.items[number]
            # Beside a known length, what is of unknown length is taken to be as long.
            guard = m.guards.both(guard, when) if not exact or isinstance(source, Items) else guard
            row.append(item)
        rows.append((guard, m.sequence(row, "tuple")))
    return collected(m, Turns(rows, len(exact) == len(columns)))


@handles("itertools.chain")
def _chain(m: Machine, arguments: Arguments, at: Located) -> Value:
    sources = list(arguments.values)
    if arguments.more_values is not None:
        sources += [item for _, item in turns(m, arguments.more_values, at).items]
    items = m.sequence([])
    for source in sources:
        containers.extend(m, items, source, at)
    return items


@handles("itertools.chain.from_iterable")
def _flatten(m: Machine, arguments: Arguments, at: Located) -> Value:
    return _chain(m, Arguments(more_values=_first(m, arguments)), at)


@handles("map")
def _map(m: Machine, arguments: Arguments, at: Located) -> Value:
    rows = turns(m, _zip(m, arguments.tail(), at), at)
    results = []
    for row in m.visit(rows.items):
        given = Arguments([item for _, item in row.entries] if isinstance(row, Items) else [row])
        results.append((m.path, m.call(arguments.values[0], given, at)))
    return collected(m, Turns(results, rows.exact))


@handles("dict", "collections.OrderedDict")
def _dict(m: Machine, arguments: Arguments, at: Located) -> Value:
    return containers.fill(m, Table(m.path), arguments, at)


@handles("collections.defaultdict", "collections.Counter")
def _default_dict(m: Machine, arguments: Arguments, at: Located) -> Value:
    table = Table(m.path)
    table.factory = arguments.values[0] if arguments.values else External("int")
    return table


@handles("types.SimpleNamespace", "argparse.Namespace")
def _namespace(m: Machine, arguments: Arguments, at: Located) -> Value:
    instance = Instance(m.path, None, None)
    for name, value in arguments.keywords.items():
        instance.put(name, value)
    return instance


@handles("sum", "abs", "pow")
def _arithmetic(m: Machine, arguments: Arguments, at: Located) -> Value:
    if any(isinstance(value, Items) for value in arguments.values[1:]):
        return _flatten(m, arguments, at)
    tensors = [data for _, data in tensors_inside(m, arguments.values)]
    if not tensors:
        return Scalar()
    result = operators.on_tensors(m, "add", Arguments([m.sequence(arguments.values), Scalar()]), at)
    if isinstance(result, Data):
        operators.inherit_kind(
            m, result, [data for data in tensors if data.kind is not Kind.CONTAINER] or [m.fresh()]
        )
        result.base.arithmetic = True
    return result


@handles("min", "max")
def _extreme(m: Machine, arguments: Arguments, at: Located) -> Value:
    unresolved.look_at(m, arguments.values, at)
    candidates = m.sequence(arguments.values) if len(arguments.values) > 1 else _first(m, arguments)
    if not any(data.kind is Kind.TENSOR for _, data in tensors_inside(m, [candidates])):
        return (
            Scalar()
            if len(arguments.values) > 1 or not isinstance(candidates, Data)
            else any_item(m, candidates, at)
        )
    return any_item(m, candidates, at)


@handles("functools.partial")
def _partial(m: Machine, arguments: Arguments, at: Located) -> Value:
    rest = arguments.tail()
    rest.nodes = {}
    return Partial(_first(m, arguments), rest)


@handles("copy.deepcopy")
def _deep_copy(m: Machine, arguments: Arguments, at: Located) -> Value:
    unresolved.look_at(m, arguments.values, at)
    return torch_module.copied(m, _first(m, arguments), at, {})


@handles("super")
def _super(m: Machine, arguments: Arguments, at: Located) -> Value:
    function = m.frame.function
    instance = arguments.get(1) or m.frame.first_argument
    after = arguments.get(0) or (None if function is None else function.cls)
    return Super(instance, after) if instance is not None and isinstance(after, Class) else m.lost()


@handles("type")
def _type(m: Machine, arguments: Arguments, at: Located) -> Value:
    value = _first(m, arguments)
    return value.cls if isinstance(value, Instance) and value.cls is not None else m.fresh()


@handles("getattr")
def _get_attribute(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner, name = _first(m, arguments), constant(arguments.get(1))
    if isinstance(name, str):
        found = m.attribute(owner, name, at)
        is_plain = type(arguments.get(2)) is Const and arguments.get(2) is not NONE
        return Scalar() if is_plain and isinstance(found, Data) and found.kind is Kind.UNKNOWN else found
    if isinstance(owner, Instance):
        classes.build(m, owner)
        spelt = arguments.nodes.get(1)
        start = spelt.values[0] if isinstance(spelt, ast.JoinedStr) and spelt.values else None
        prefix = str(start.value) if isinstance(start, ast.Constant) else ""
        held = [
            value for key, value in owner.attributes.items() if value.hot and key.startswith((prefix, "#"))
        ]
        return any_item(m, m.sequence([*held, m.lost()]), at)
    return m.attribute(owner, "#", at) if isinstance(owner, Data) else m.lost()


@handles("setattr")
def _set_attribute(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner, name, value = _first(m, arguments), constant(arguments.get(1)), arguments.get(2) or NONE
    if isinstance(owner, Instance):
        classes.build(m, owner)
        key = name if isinstance(name, str) else f"#{m.tick()}"
        for other, old in list(owner.attributes.items()) if key != name and not m.constructing else ():
            picks = m.guards.one_of(2, guess=True)
            owner.put(other, m.overlay(old, m.join(zip(picks, (old, value), strict=True)), owner.born))
        owner.put(key, m.overlay(owner.attributes.get(key), value, owner.born))
    else:
        unresolved.entangle(m, Arguments([value]), at)
    return NONE


@handles("operator.attrgetter")
def _getter(m: Machine, arguments: Arguments, at: Located) -> Value:
    return Partial(External("operator.attrgetter()"), Arguments(arguments.values[:1]))


@handles("operator.attrgetter()")
def _get(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner = arguments.get(1)
    return torch_module.submodule(m, owner, arguments.get(0), at) if isinstance(owner, Instance) else m.lost()


@handles("locals", "vars")
def _variables(m: Machine, arguments: Arguments, at: Located) -> Value:
    return unresolved.entangle(m, Arguments(arguments.values or list(m.frame.variables.values())), at)


@handles("hasattr")
def _has_attribute(m: Machine, arguments: Arguments, at: Located) -> Value:
    owner, name = _first(m, arguments), constant(arguments.get(1))
    if isinstance(owner, Instance) and name == "inplace" and torch_layers.layer_type(owner) is not None:
        return Const(name in owner.attributes)
    if (
        isinstance(owner, Instance)
        and owner.cls is not None
        and isinstance(name, str)
        and classes.find(m, owner.cls, name)
    ):
        return Const(True)
    return Scalar()


@handles("isinstance")
def is_instance(m: Machine, arguments: Arguments, at: Located) -> Value:
    wanted = arguments.get(1) or NONE
    types = [item for _, item in wanted.entries] if isinstance(wanted, Items) else [wanted]

    def is_any(value: Value) -> Guard:
        return reduce(m.guards.either, (_is_a(m, value, each) for each in types), NEVER)

    return Truth(conditions.where(m, _first(m, arguments), is_any))


def _is_a(m: Machine, value: Value, wanted: Value) -> Guard:
    name = torch_layers.native_name(wanted.name) if isinstance(wanted, External) else None
    key = ("isinstance", id(value), name or id(wanted))
    is_tensor_type = name in ("torch.Tensor", "torch.FloatTensor", "torch.autograd.Variable")
    if isinstance(value, Data):
        if (
            value.kind is Kind.TENSOR
            and value.node is not None
            and (is_tensor_type or name in _CONTAINER_TYPES)
        ):
            return ALWAYS if is_tensor_type else NEVER
        holds = m.decide(key, (value, wanted))
        if name != "nn.Parameter":
            value.base.tensor_when = m.guards.both(
                value.base.tensor_when, holds if is_tensor_type else m.guards.negate(holds)
            )
        return holds
    if isinstance(value, Items | Table) and (name in _CONTAINER_TYPES or is_tensor_type):
        return int(name == ("dict" if isinstance(value, Table) else value.type_name))
    if isinstance(value, Instance) and not value.is_root and len(options(wanted)) == 1:
        if isinstance(wanted, Class):
            return int(value.cls is not None and wanted in classes.lineage(m, value.cls))
        if name is not None and name.startswith("nn.") and "._" not in name and value.native is not None:
            return int(name == value.native or (name == "nn.Module" and value.is_module))
    if name in ("str", "int", "float", "bool", *_CONTAINER_TYPES) or is_tensor_type:
        if isinstance(value, Const) and not value.soft:
            return int(
                type(value.value).__name__ == name or (name == "int" and isinstance(value.value, bool))
            )
        if not isinstance(value, Scalar | Const | Instance) or (is_tensor_type and isinstance(value, Scalar)):
            return NEVER
    return m.decide(key, (value, wanted))
