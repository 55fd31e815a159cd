"""Finds the code that may call a function or use a class, by name."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from autograd_fix.analysis import limits
from autograd_fix.analysis.driver.roots import Root
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.mentions import Mention, MentionIndex
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Module, Unit, Use
from autograd_fix.analysis.python import decorators
from autograd_fix.analysis.state.machine import Context
from autograd_fix.analysis.state.values import Class

_IMPORTING_CALLS = ("import_module", "__import__")
_LOOKS_INSIDE = frozenset({
    "children", "modules", "named_children", "named_modules", "_modules", "get_submodule",
    "register_forward_hook", "register_forward_pre_hook", "add_module", "register_module",
})  # fmt: skip


@dataclass
class Callers:
    roots: dict[Root, None] = field(default_factory=dict)
    focus: set[Unit] = field(default_factory=set)
    too_many: bool = False

    def __or__(self, other: Callers) -> Callers:
        return Callers(self.roots | other.roots, self.focus | other.focus, self.too_many or other.too_many)

    def nearest(self, count: int) -> Callers:
        return Callers(dict.fromkeys(islice(self.roots, count)), self.focus)

    def within(self, wanted: Callable[[Unit], bool]) -> Callers:
        return Callers({root: None for root in self.roots if wanted(root.subclass or root.unit)}, self.focus)


class CallerIndex:
    def __init__(self, program: Program, nearest_only: bool = False) -> None:
        """With `nearest_only`, a name that is used in many files is looked for in a few."""
        self._program = program
        self._mentions = MentionIndex(program, nearest_only)
        self._search = self._mentions.search
        self._reaching: dict[tuple[ast.AST, tuple[str, ...]], bool] = {}

    def of_function(self, root: Root, is_about_object: bool) -> Callers:
        """`is_about_object`: how a method's object is built matters too, and not only who calls it."""
        unit, found = root.unit, Callers()
        if unit.function is None:
            return found
        name = unit.function.name
        found.focus.add(unit)
        if not unit.classes:
            self._add(found, self._search(unit.module, name, name), unit)
            # With no caller by name, a decorator has presumably put it in a table.
            found.too_many |= not found.roots and (
                _is_registered(unit.function) or self._may_be_looked_up(unit.module, name)
            )
            return found
        cls = root.subclass or Unit(unit.module, None, unit.classes)
        calls = self._search(cls.module, cls.classes[-1].name, f".{name}") if name != "__init__" else []
        if calls is not None:
            calls = [call for call in calls if _may_be_method_of(call, cls, name)]
        self._add(found, calls, unit)
        found.too_many |= name not in syntax.CALLED_ON_THE_OBJECT and _has_another_name(unit)
        is_internal = bool(calls) and all(call.use.is_on_self for call in calls or ())
        if (
            name in syntax.CALLED_ON_THE_OBJECT
            or (is_about_object and not is_internal)
            or (calls and not is_internal)
        ):
            self._add_users(found, root, cls)
            found.too_many |= name in syntax.CALLED_ON_THE_OBJECT and self._is_only_registered(cls)
        return found

    def by_dispatch(self, root: Root) -> Callers:
        """Code that may call a method without knowing its class: on an object, or by a computed name."""
        unit, found = root.unit, Callers()
        name = unit.function.name if unit.function and unit.classes else "__init__"
        if name in syntax.CALLED_ON_THE_OBJECT or root.subclass:
            return found
        cls = Unit(unit.module, None, unit.classes)
        calls = self._mentions.anywhere(unit.module, f".{name}")
        self._add(found, calls and [each for each in calls if _may_be_method_of(each, cls, name)], unit)
        for use in filter(_gets_a_computed_attribute, unit.module.calls("getattr")):
            user = unit.module.unit_at(use.statement.lineno)
            if user.classes == unit.classes and user != unit:
                found.roots[Root(user)] = None
        for mention in self._search(cls.module, cls.name, cls.name) or ():
            subclass, module = mention.statement, mention.unit.module
            is_mixed = isinstance(subclass, ast.ClassDef) and len(subclass.bases) > 1
            if isinstance(subclass, ast.ClassDef) and is_mixed and _bases_up_to(module, subclass, cls.name):
                found.roots[Root(unit, Unit(module, None, (subclass,)))] = None
        found.focus.add(unit)
        return found

    def _is_only_registered(self, cls: Unit) -> bool:
        """Nothing names the class, so it is presumably found in a table or through its base."""
        node = cls.classes[-1]
        is_listed = _is_registered(node) or self._may_be_listed_by_a_base(node)
        is_listed = is_listed or self._may_be_looked_up(cls.module, node.name)
        mentions = self._search(cls.module, node.name, node.name) if is_listed else None
        return mentions is not None and all(each.unit.classes == cls.classes for each in mentions)

    def _may_be_looked_up(self, module: Module, name: str) -> bool:
        """Whether code may reach this member of a file by a computed name: as `models.__dict__[kind]` does,
        or in a module that it imports as it runs."""
        program, path = self._program, module.path
        importing = {each for call in _IMPORTING_CALLS for each in program.files_that_may_call(call)}
        if any(
            program.fact(each, _imports_and_calls, name) for each in importing if program.has_word(each, name)
        ):
            return True
        near = (path, *program.imports.importers(path, "*"))
        return any(program.fact(each, _looks_into, path.stem, path.parent.name) for each in near)

    def _may_be_listed_by_a_base(self, cls: ast.ClassDef) -> bool:
        bases = {
            syntax.last_name(base) for base in cls.bases if syntax.root_name(base) not in ("nn", "torch")
        }
        listed = (
            self._program.fact(path, _listed_bases) for path in self._program.files_with("__subclasses__")
        )
        return any(bases.intersection(names or ()) for names in listed)

    def overriding(self, root: Root, names: set[str]) -> Callers:
        """The subclasses, however far down, that define one of these names or may inherit another."""
        found, pending = Callers(), [Unit(root.unit.module, None, root.unit.classes)]
        for cls in pending:
            name = cls.classes[-1].name
            mentions = self._search(cls.module, name, name, as_base=True)
            found.too_many |= mentions is None or len(pending) > limits.CALLERS
            for mention in () if found.too_many else mentions or ():
                statement, module = mention.statement, mention.unit.module
                if isinstance(statement, ast.ClassDef) and (bases := _bases_up_to(module, statement, name)):
                    subclass = Unit(module, None, (statement,))
                    pending += [] if subclass in pending else [subclass]
                    has_a_mixin = len(bases) > 1
                    if has_a_mixin or not names.isdisjoint(_own_names(module, statement)):
                        found.roots[Root(root.unit, subclass)] = None
        return found

    def of_attributes(self, root: Root, attributes: tuple[str, ...]) -> Callers:
        """Subclasses, and code that reaches into an object for these attributes."""
        unit, found = root.unit, Callers()
        if not unit.classes:
            for name in attributes:
                self._add(found, self._search(unit.module, name, name), unit)
            return found
        cls = root.subclass or Unit(unit.module, None, unit.classes)
        self._add_users(found, root, cls, attributes)
        return found

    def of_result(self, factory: Unit, attributes: tuple[str, ...]) -> Callers:
        """Code that reaches for these attributes of the object that a function returns."""
        found = Callers()
        self._add_users_of_factories(found, [factory], attributes)
        return found

    def _add_users(self, found: Callers, root: Root, cls: Unit, needs: tuple[str, ...] | None = None) -> None:
        name = cls.classes[-1].name
        mentions = self._search(cls.module, name, name)
        found.too_many |= mentions is None
        found.focus.add(cls)
        if needs is not None:
            self._add_users_of_factories(found, [each.unit for each in mentions or ()], needs)
        for mention in mentions or ():
            statement, unit = mention.statement, mention.unit
            if isinstance(statement, ast.ClassDef):
                if _bases_up_to(unit.module, statement, name) and unit.function is None:
                    found.roots[Root(root.unit, Unit(unit.module, None, (statement,)))] = None
            elif (
                unit.classes != cls.classes
                and _is_use(mention)
                and (needs is None or self._reaches(unit, needs))
            ):
                found.roots[Root(unit)] = None

    def _add_users_of_factories(self, found: Callers, builders: list[Unit], needs: tuple[str, ...]) -> None:
        """The code that reaches into what a function built, as in `vgg16().features`."""
        factories = list(dict.fromkeys(filter(_is_a_factory, builders)))
        known = set(factories)
        for factory in islice(factories, limits.CALLERS):
            for user in dict.fromkeys(
                each.unit for each in self._search(factory.module, factory.name, factory.name) or ()
            ):
                if self._reaches(user, needs):
                    found.roots[Root(user)] = None
                    found.focus.add(factory)
                elif user not in known and _is_a_factory(user):
                    known.add(user)
                    factories.append(user)

    def _reaches(self, user: Unit, attributes: tuple[str, ...]) -> bool:
        """Whether it, the rest of its class, or a helper of theirs may take one of these out of an object."""
        module = user.module
        scope = user.classes[-1] if user.classes else user.function or module.tree
        if (scope, attributes) not in self._reaching:
            called = (
                each for name in module.vocabulary(scope).called for each in module.bindings.get(name, ())
            )
            helpers = (each for each in called if isinstance(each, syntax.DEFINITIONS))
            self._reaching[scope, attributes] = any(
                not used.foreign.isdisjoint({*attributes, *_LOOKS_INSIDE})
                or not used.called.isdisjoint({"setattr", "attrgetter", *({""} & {*attributes})})
                for used in map(module.vocabulary, (scope, *helpers))
            )
        return self._reaching[scope, attributes]

    def _add(self, found: Callers, mentions: list[Mention] | None, callee: Unit) -> None:
        found.too_many |= mentions is None
        for mention in mentions or ():
            if mention.unit != callee and not isinstance(mention.statement, ast.ClassDef):
                found.roots[Root(mention.unit)] = None


def callers_in_bases(context: Context, root: Root) -> Callers:
    """The inherited methods that call this one on `self`. Their files need not know its class."""
    unit, found = root.unit, Callers()
    if unit.function is None or not unit.classes or unit.function.name == "__init__":
        return found
    subclass = root.subclass or Unit(unit.module, None, unit.classes)
    cls = context.definitions.get(subclass.classes[-1])
    overridden: set[str] = set()
    for each in cls.lineage or () if isinstance(cls, Class) else ():
        for name, method in each.definitions.items():
            if not isinstance(method, Definition) or name in overridden:
                continue
            used = each.module.own_attributes(method)
            calls_itself = (
                unit.function.name in syntax.CALLED_ON_THE_OBJECT
                and ("self", "") in each.module.vocabulary(method).calls
            )
            if (
                each is not cls
                and method is not unit.function
                and (unit.function.name in used or calls_itself)
            ):
                found.roots[Root(each.module.unit_at(method.lineno), subclass)] = None
                found.focus.add(unit)
            if "super" not in used:
                overridden.add(name)
    return found


def _has_another_name(method: Unit) -> bool:
    """As by `__call__ = shift` in its class, or by `methodcaller("shift")`."""
    module, name = method.module, getattr(method.function, "name", "")
    values = (each.value for each in method.classes[-1].body if isinstance(each, ast.Assign))
    is_called_by_text = any(syntax.last_name(use.parent) == "methodcaller" for use in module.uses(name))
    return is_called_by_text or any(name in module.names_in(value) for value in values)


def _gets_a_computed_attribute(getattr_: Use) -> bool:
    arguments = getattr_.call.args if getattr_.call else []
    return (
        len(arguments) > 1
        and syntax.dotted(arguments[0]) == "self"
        and not isinstance(arguments[1], ast.Constant)
    )


def _imports_and_calls(module: Module, name: str) -> bool:
    return any(map(module.calls, _IMPORTING_CALLS)) and any(use.receiver for use in module.calls(name))


def _looks_into(module: Module, *namespaces: str) -> bool:
    """Whether it has `eval`, or takes a member of one of these modules by a computed name."""
    parents = (use.parent for name in namespaces for use in module.uses(name))
    is_looked_into = any(syntax.last_name(each) in ("getattr", "__dict__") for each in parents)
    return is_looked_into or any(
        use.call and use.call.args and not use.receiver for use in module.uses("eval")
    )


def _listed_bases(module: Module) -> set[str]:
    return {syntax.last_name(use.receiver) for use in module.calls("__subclasses__") if use.receiver}


def _is_a_factory(unit: Unit) -> bool:
    return unit.function is not None and not unit.classes and isinstance(unit.body[-1], ast.Return)


def _own_names(module: Module, cls: ast.ClassDef) -> set[str]:
    """Its methods, and the layers that its constructor builds."""
    definitions = module.members(cls).definitions
    constructor = definitions.get("__init__")
    built = module.effects(constructor).built_attributes if isinstance(constructor, Definition) else ()
    return {*definitions, *built}


def _bases_up_to(module: Module, subclass: ast.ClassDef, name: str) -> list[ast.expr]:
    """The base of that name, under any alias, and those that come before it. Empty if it is no base."""
    spellings = (name, *module.aliases.get(name, ()))
    for index, base in enumerate(subclass.bases):
        if syntax.last_name(base.value if isinstance(base, ast.Subscript) else base) in spellings:
            return subclass.bases[: index + 1]
    return []


def _may_be_method_of(call: Mention, cls: Unit, name: str) -> bool:
    """`self.name` in another class is that class's own method, if it has one."""
    if not (call.use.is_on_self or call.is_on_super) or call.unit.classes == cls.classes:
        return True
    if not call.unit.classes:
        return False
    own = call.unit.classes[-1]
    if call.is_on_super:
        return cls.classes[-1].name in map(syntax.last_name, own.bases)
    return not isinstance(call.unit.module.members(own).definitions.get(name), Definition)


def _is_use(mention: Mention) -> bool:
    """Not a mere annotation, nor an argument of `super` or `isinstance`."""
    parent = mention.use.parent
    if isinstance(mention.statement, Definition):
        return isinstance(parent, ast.arguments)
    return mention.use.call is not None or syntax.last_name(parent) not in ("super", "isinstance")


def _is_registered(node: Definition | ast.ClassDef) -> bool:
    return not decorators.PLAIN.issuperset(syntax.decorators(node))
