"""How the language reaches what `libraries/` knows. Each library registers itself here.

A handler that may return None passes the call on to the next, and at last to the default for code
that is out of sight.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.tensors import Data
from autograd_fix.analysis.state.values import NONE, Arguments, Class, Function, Instance, Value

Handler = Callable[[Machine, Arguments, Located], Value]
PackageHandler = Callable[[Machine, str, Arguments, Located], Value | None]
MethodHandler = Callable[[Machine, Value, Arguments, Located], Value | None]
AttributeHandler = Callable[[Machine, Data, Located], Value | None]
Setter = Callable[[Machine, Data, Value, Located], None]
T = TypeVar("T")

FUNCTIONS: dict[str, list[Handler]] = {}
PACKAGES: dict[str, list[PackageHandler]] = {}
METHODS: dict[str, list[MethodHandler]] = {}
ATTRIBUTES: dict[str, list[AttributeHandler]] = {}
SETTERS: dict[str, list[Setter]] = {}
TRAINING_METHODS: set[str] = set()
"""Methods whose result a framework sends backward."""
_NATIVES: dict[str, Native] = {}


def _adding_to(table: dict[str, list[T]], names: tuple[str, ...]) -> Callable[[T], T]:
    def register(handler: T) -> T:
        for name in names:
            table.setdefault(name, []).append(handler)
        return handler

    return register


def function(*names: str) -> Callable[[Handler], Handler]:
    """Functions or classes, by dotted name."""
    return _adding_to(FUNCTIONS, names)


def package(*names: str) -> Callable[[PackageHandler], PackageHandler]:
    """All else in these top-level packages, or with `*` in any. The handler gets the dotted name."""
    return _adding_to(PACKAGES, names)


def method(*names: str) -> Callable[[MethodHandler], MethodHandler]:
    """Methods of tensors, and of objects whose class is out of sight."""
    return _adding_to(METHODS, names)


def attribute(*names: str) -> Callable[[AttributeHandler], AttributeHandler]:
    """Attributes of the same."""
    return _adding_to(ATTRIBUTES, names)


def setter(*names: str) -> Callable[[Setter], Setter]:
    return _adding_to(SETTERS, names)


class Native:
    """A library's class, as its own objects and those of the project's subclasses behave."""

    has_constructor = True

    def name_of(self, dotted: str) -> str | None:
        """The one name of the class that is imported like this, if it is of this kind."""
        return None

    def ignores(self, name: str, argument: int | str) -> bool:
        """Whether an argument of its constructor, by position or keyword, need not even be evaluated."""
        return False

    def create(self, m: Machine, instance: Instance) -> None:
        """What `__new__` does."""

    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        """What `__init__` does."""

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        """An attribute that the project does not define. A `Method` comes back to `call_method`."""
        return None

    def note_attribute(self, m: Machine, instance: Instance, name: str, value: Value) -> None:
        """An attribute is about to be assigned."""

    def call_method(
        self, m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
    ) -> Value:
        return NONE

    def call(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> Value | None:
        """What `__call__` does."""
        return None

    def item(self, m: Machine, instance: Instance, index: Value, at: Located) -> Value | None:
        return None

    def class_attribute(self, m: Machine, cls: Class, name: str) -> Value | None:
        """An attribute of a subclass itself."""
        return None

    def call_as_framework(
        self, m: Machine, instance: Instance, method: Function, run: Callable[[], Value]
    ) -> Value:
        """Call `run` in the way that the library calls this method of a subclass."""
        return run()

    def run_alone(self, m: Machine, cls: Class, method: Function) -> Value | None:
        """Run a subclass's method as the library would, if only the library calls it."""
        return None


class _Plain(Native):
    has_constructor = False


_PLAIN = _Plain()


def native(*names: str) -> Callable[[type[Native]], type[Native]]:
    """Classes by their one name. `nn.*` stands for all others that start so."""

    def register(kind: type[Native]) -> type[Native]:
        _NATIVES.update(dict.fromkeys(names, kind()))
        return kind

    return register


@cache
def behaviour(name: str | None) -> Native:
    return _NATIVES.get(name or "") or _NATIVES.get(f"{(name or '').partition('.')[0]}.*", _PLAIN)


@cache
def native_name(dotted: str) -> str:
    """One name for each class, whichever way it was imported."""
    return next(filter(None, (kind.name_of(dotted) for kind in _NATIVES.values())), dotted)


def instantiate(m: Machine, name: str, arguments: Arguments, at: Located) -> Instance:
    instance = Instance(m.path, None, name)
    behaviour(name).initialise(m, instance, arguments, at)
    return instance
