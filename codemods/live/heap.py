"""Shows a live model to the interpreter. Each object is translated when the code first looks at it."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from autograd_fix import facts
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.state import graph
from autograd_fix.analysis.state.frames import Frame
from autograd_fix.analysis.state.guards import ALWAYS
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Grad, Kind, Origin
from autograd_fix.analysis.state.values import (
    Arguments,
    Const,
    External,
    Flag,
    Function,
    Instance,
    Partial,
    Scalar,
    Table,
    Value,
)
from autograd_fix.live import sources
from autograd_fix.live.installing import original_class
from autograd_fix.live.sources import Sources

_ABSENT = object()
_SUPER = "autograd_fix.super"
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_HOOKS = {"register_forward_pre_hook": "_forward_pre_hooks", "register_forward_hook": "_forward_hooks"}
_MOST_ITEMS = 400


class _Lazy(dict[str, Value]):
    """Variables or attributes. `find` gives one's value, or None if there is no such name."""

    def __init__(self, find: Callable[[str], Value | None]) -> None:
        super().__init__()
        self._find = find

    def get(self, name: str, default: Any = None) -> Any:
        if not super().__contains__(name) and (value := self._find(name)) is not None:
            self[name] = value
        return super().get(name, default)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None


class _Scope(Frame):
    """The globals and the closure of a live function."""

    heap: Heap
    owner: type | None = None
    """The class that `super()` starts after."""


class Heap:
    def __init__(self, m: Machine, found: Sources) -> None:
        self._m, self._sources = m, found
        self._known: dict[int, tuple[Value, object]] = {}
        self._live: dict[Instance, object] = {}
        self.flags: dict[ast.AST, tuple[nn.Module, str]] = {}
        """For each stand-in of a `True`, the layer and the attribute that hold it."""
        self.functions: dict[ast.AST, FunctionType] = {}
        self.held_by_objects: set[ast.AST] = set()
        """The functions that are found on an object, where no rewritten one can take their place."""
        self.mutable: list[Value] = []
        self.without_source: list[nn.Module] = []

    def value(self, live: object) -> Value:
        if live is None or type(live) in (bool, int, float, str):
            return Const(live)
        if id(live) not in self._known:
            self._known[id(live)] = self._unknown(), live  # what a cycle comes back to
            self._known[id(live)] = self._translated(live), live
        return self._known[id(live)][0]

    def _unknown(self) -> Value:
        return self._m.fresh(origin=Origin.STATE)

    def _translated(self, live: Any) -> Value:
        m = self._m
        if isinstance(live, torch.Tensor):
            data = m.fresh(Kind.TENSOR, Grad.NO, Origin.STATE)
            return (
                graph.make_leaf(m, data, ast.Pass(lineno=1, col_offset=0))
                if isinstance(live, nn.Parameter)
                else data
            )
        if isinstance(live, nn.Module):
            return self._layer(live)
        if isinstance(live, (list, tuple, dict)):
            return self._container(live)
        if isinstance(live, functools.partial):
            keywords = {name: self.value(each) for name, each in live.keywords.items()}
            return Partial(self.value(live.func), Arguments(list(map(self.value, live.args)), keywords))
        if isinstance(live, MethodType):
            return Partial(self.value(live.__func__), Arguments([self.value(live.__self__)]))
        if isinstance(live, FunctionType) and not sources.belongs_to_the_runtime(live):
            return self._function(live) or self._unknown()
        if (
            isinstance(live, FunctionType)
            and id(live) not in _names_in_torch()
            and hasattr(live, "__wrapped__")
        ):
            return self.value(
                live.__wrapped__
            )  # the interpreter reads a decorator of torch's from the source
        if isinstance(live, ModuleType) and live.__name__.partition(".")[0] in (
            "torch",
            "numpy",
            "math",
            "einops",
        ):
            return External(live.__name__)
        if inspect.isroutine(live) or isinstance(live, type):
            name = _names_in_torch().get(id(live)) or f"{getattr(live, '__module__', '')}.{live.__name__}"
            return External(name.removeprefix("builtins."))
        if isinstance(live, (torch.dtype, torch.device, torch.memory_format)):
            return External(str(live)) if isinstance(live, torch.dtype) else Scalar()
        return (
            self._object(live, None) if hasattr(live, "__dict__") and not callable(live) else self._unknown()
        )

    def _container(self, live: Any) -> Value:
        if not 0 < len(live) <= _MOST_ITEMS and not isinstance(live, tuple):
            return self._m.fresh(Kind.CONTAINER, Grad.NO, Origin.STATE)
        found: Value
        if isinstance(live, dict):
            found = Table(ALWAYS)
            for key, item in live.items():
                found.put(key if type(key) in (str, int) else Scalar(), self.value(item))
        else:
            found = self._m.sequence(
                list(map(self.value, live)), "tuple" if isinstance(live, tuple) else "list"
            )
        self.mutable.append(found)
        return found

    def _function(self, live: FunctionType) -> Function | None:
        if (found := self._sources.find(live)) is None:
            return None
        module, node = found
        cells = dict(zip(live.__code__.co_freevars, map(_contents, live.__closure__ or ()), strict=True))

        def find(name: str) -> Value | None:
            if name == "super":
                return External(_SUPER)
            value = cells.get(name, live.__globals__.get(name, getattr(builtins, name, _ABSENT)))
            return self._unknown() if value is _ABSENT else self.value(value)

        scope = _Scope(module, ALWAYS)
        scope.heap, scope.variables = self, _Lazy(find)
        scope.owner = owner if isinstance(owner := cells.get("__class__"), type) else None
        function = Function(node, module, scope, None)
        function.holds_data, self.functions[node] = False, live
        return function

    def _object(self, live: object, native: str | None, after: type | None = None) -> Instance:
        instance = Instance(ALWAYS, None, native)
        self._live[instance] = live
        instance.attributes = _Lazy(functools.partial(self._attribute, live, after))
        self.mutable.append(instance)
        return instance

    def _layer(self, live: nn.Module) -> Value:
        classes = original_class(live).__mro__
        own = next(cls for cls in classes if cls.__module__.startswith("torch.") and "forward" in vars(cls))
        container = next((cls for cls in _CONTAINERS if cls in classes), None)
        is_known = own.__module__.startswith("torch.nn.modules") and facts.layer(own.__name__)
        instance = self._object(
            live, f"nn.{(container or own).__name__ if container or is_known else 'Module'}"
        )
        self._known[id(live)] = instance, live
        if container is not None:
            children = {name: self.value(child) for name, child in live._modules.items()}
            instance.children = (
                self._m.table(children) if container is nn.ModuleDict else self._m.sequence(children.values())
            )
        else:
            for name in live._modules:  # or a loop over `children()` would miss them
                instance.attributes.get(name)
        for kind, table in _HOOKS.items():
            takes_keywords = getattr(live, f"{table}_with_kwargs", {})
            for key, hook in getattr(live, table).items():
                instance.hooks += (
                    (kind, ALWAYS, self._unknown() if key in takes_keywords else self.value(hook)),
                )
        forward = instance.attributes.get("forward")
        if forward is not None and not isinstance(getattr(forward, "function", forward), Function):
            self.without_source.append(live)
            instance.native, instance.children = "nn.Module", None
        return instance

    def super_of(self, instance: Instance, after: type) -> Value:
        found = self._object(self._live[instance], instance.native, after)
        found.children = instance.children
        return found

    def _attribute(self, live: object, after: type | None, name: str) -> Value | None:
        """None leaves it to what the interpreter knows of torch's classes."""
        classes = (original_class(live) if isinstance(live, nn.Module) else type(live)).__mro__
        if after is None:
            if name == "training":
                return Scalar()  # the model may be switched later
            tables = [
                vars(live),
                *(vars(live).get(each, {}) for each in ("_modules", "_parameters", "_buffers")),
            ]
            own = next((table[name] for table in tables if name in table and name != "_modules"), _ABSENT)
            if own is True and isinstance(live, nn.Module) and syntax.is_switch_name(name):
                return self._flag(live, name)
            if own is not _ABSENT:
                found = self.value(own)
                function = getattr(found, "function", found)
                self.held_by_objects.update([function.node] if isinstance(function, Function) else [])
                return found
        elif not any(name in vars(each) for each in classes):
            return self._attribute(live, None, name)  # torch's own method asks for an attribute
        elif after in classes:
            classes = classes[classes.index(after) + 1 :]
        cls = next((each for each in classes if name in vars(each)), None)
        if cls is None or cls.__module__.startswith("torch.nn.modules") or cls is object:
            return self._unknown() if cls is None and name == "forward" else None
        return self._member(live, vars(cls)[name])

    def _member(self, live: object, member: object) -> Value:
        m, receiver = self._m, Arguments([self.value(live)])
        if isinstance(member, property) and m.frame.statement is not None:
            return m.call(self.value(member.fget), receiver, m.frame.statement)
        if isinstance(member, staticmethod):
            return self.value(member.__func__)
        if isinstance(member, FunctionType):
            return Partial(self.value(member), receiver)
        return self._unknown() if hasattr(member, "__get__") else self.value(member)

    def _flag(self, layer: nn.Module, name: str) -> Flag:
        node = ast.Constant(True, lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        self.flags[node] = layer, name
        return Flag(self._m.stack.root, node, watched=True)


@registry.function(_SUPER)
def _super(m: Machine, arguments: Arguments, at: Located) -> Value:
    instance, scope = m.frame.first_argument, m.frame.closure
    if isinstance(instance, Instance) and isinstance(scope, _Scope) and scope.owner is not None:
        return scope.heap.super_of(instance, scope.owner)
    return m.lost()


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return _ABSENT


@functools.cache
def _names_in_torch() -> dict[int, str]:
    """A function that is written in C does not know where it is offered."""
    spaces = (torch.nn, torch.nn.functional, torch.linalg, torch.fft, torch)
    return {
        id(each): f"{space.__name__}.{name}"
        for space in spaces
        for name, each in vars(space).items()
        if callable(each)
    }
