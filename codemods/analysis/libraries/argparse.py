"""Command-line settings. Each has its default, which the user may change."""

from __future__ import annotations

from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.python import registry
from autograd_fix.analysis.python.names import as_setting
from autograd_fix.analysis.state.machine import Machine
from autograd_fix.analysis.state.values import (
    NONE,
    Arguments,
    Const,
    Instance,
    Method,
    Scalar,
    Table,
    Value,
    constant,
)

_PARSER = "argparse.ArgumentParser"
_GROUPS = ("add_argument_group", "add_mutually_exclusive_group")
_SWITCHES = {"store_true": False, "store_false": True}


@registry.function(_PARSER)
def _parser(m: Machine, arguments: Arguments, at: Located) -> Value:
    return registry.instantiate(m, _PARSER, arguments, at)


@registry.native(_PARSER)
class Parser(registry.Native):
    def initialise(self, m: Machine, instance: Instance, arguments: Arguments, at: Located) -> None:
        instance.children = Table(m.path)

    def attribute(self, m: Machine, instance: Instance, name: str, at: Located) -> Value | None:
        is_known = name in ("add_argument", "set_defaults", "parse_args", "parse_known_args", *_GROUPS)
        return Method(instance, name) if is_known and instance.children is not None else None

    def call_method(
        self, m: Machine, instance: Instance, name: str, arguments: Arguments, at: Located
    ) -> Value:
        defaults = instance.children
        assert isinstance(defaults, Table)
        if name == "add_argument":
            defaults.entries[_destination(arguments)] = _default(arguments)
        elif name == "set_defaults":
            defaults.entries.update(arguments.keywords.items())
        elif name not in _GROUPS:
            settings = Instance(m.path, None, None)
            for key, value in defaults.entries.items():
                # None only says that the user has to give a value.
                is_shown = type(value) is Const and value is not NONE and not instance.unfollowed
                settings.put(str(key), as_setting(value) if is_shown else Scalar())
            return settings if name == "parse_args" else m.sequence([settings, Scalar()], "tuple")
        return instance


def _destination(arguments: Arguments) -> str:
    flags = [str(constant(value, "")) for value in arguments.values]
    longest = next((flag for flag in flags if flag.startswith("--")), flags[0] if flags else "")
    return str(constant(arguments.keywords.get("dest"), longest.lstrip("-").replace("-", "_")))


def _default(arguments: Arguments) -> Value:
    action = str(constant(arguments.keywords.get("action")))
    return arguments.keywords.get("default") or (Const(_SWITCHES[action]) if action in _SWITCHES else NONE)
