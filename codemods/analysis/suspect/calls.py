"""Follows calls: torch's ops by their facts, the project's helpers by their code, and the rest by a guess."""

from __future__ import annotations

import ast
from abc import abstractmethod

from autograd_fix import facts
from autograd_fix.analysis.index import syntax
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.suspect.inlining import Arguments, Inliner, Operand
from autograd_fix.analysis.suspect.scopes import Class, Function
from autograd_fix.analysis.suspect.values import (
    ANY_ITEM,
    NOTHING,
    Role,
    Thing,
    Value,
    either,
    one,
    union,
)

_PASS_ON = frozenset({
    "list", "tuple", "sorted", "reversed", "filter", "iter", "chain", "deque", "dict", "OrderedDict", "set",
    "tqdm", "copy", "sample", "ModuleList", "ModuleDict", "ParameterList", "defaultdict",
})  # fmt: skip
"""These give a container of the items that they are given."""
_WRAPPERS = ("DataParallel", "DistributedDataParallel", "compile", "spectral_norm", "weight_norm", "prepare")
_KEEP_A_MODEL = ("to", "cuda", "cpu", "train", "eval", "half", "float", "double", "requires_grad_", "module")
_ADDERS = ("append", "appendleft", "add", "insert", "add_module")
_KEEPS_THE_LAST = "a bounded deque, which is taken to have dropped its older items"
_ACTIVATIONS = ("relu", "sigmoid", "tanh", "softmax")


class Follower(Inliner):
    @abstractmethod
    def run_op(self, name: str, op: facts.Op, arguments: Arguments, node: Located) -> Value: ...

    def intercept(self, owner: Value, name: str, arguments: Arguments, node: ast.Call) -> Value | None:
        """The result of a method or function that means something to this pass."""
        return None

    def operate(self, name: str, operands: list[Operand], node: Located) -> Value:
        op = facts.op(f"Tensor.{name}")
        return self.run_op(name, op, Arguments(operands), node) if op else self.unknown()

    def call(self, node: ast.Call) -> Value:
        func = node.func
        if not isinstance(func, ast.Attribute):
            return self.call_value(self.evaluate(func), self._arguments(node), node)
        function = self.frame.function
        if syntax.last_name(func.value) == "super" and function and function.owner and function.receiver:
            arguments, receiver = self._arguments(node), function.receiver.each()[0]
            cls = receiver.meaning if isinstance(receiver.meaning, Class) else function.owner
            if method := self.scopes.method(cls, func.attr, function.owner):
                return self.follow(method._replace(receiver=function.receiver), arguments, node)
            if func.attr == "__call__":
                return self.run_model(receiver, arguments, node, False)
            return union([self.unknown(), self.graph_of(arguments)])
        owner, arguments = self.evaluate(func.value), self._arguments(node)
        if (result := self.intercept(owner, func.attr, arguments, node)) is not None:
            return result
        tensors = owner._replace(things=frozenset(owner.each(Role.UNKNOWN, Role.PARAMETERS)))
        found = [
            self._call_method(thing, func.attr, arguments, node)
            for thing in owner.each()
            if thing not in tensors.things
        ]
        if tensors.things or not owner.things:
            found.append(self._call_on_unknown(tensors, func, arguments, node))
        return either(found)

    def _arguments(self, node: ast.Call) -> Arguments:
        arguments = Arguments()
        for each in node.args:
            if isinstance(each, ast.Starred) or arguments.more is not None:
                arguments.more = union([arguments.more or NOTHING, self.evaluate(each)])
            else:
                arguments.values.append((self.evaluate(each), each))
        for keyword in node.keywords:
            if keyword.arg is None:
                arguments.more = union([arguments.more or NOTHING, self.item(self.evaluate(keyword.value))])
            else:
                arguments.keywords[keyword.arg] = self.evaluate(keyword.value), keyword.value
        return arguments

    def _call_method(self, thing: Thing, name: str, arguments: Arguments, node: ast.Call) -> Value:
        is_own = isinstance(thing.meaning, Class) and self.scopes.method(thing.meaning, name)
        if thing.role is Role.CONTAINER or (thing.role is Role.LAYER and name in (*_ADDERS, "extend")):
            return self._use_container(thing, name, arguments)
        if thing.role in (Role.INSTANCE, Role.LAYER) and not is_own:
            if name in ("register_buffer", "register_parameter", "add_module") and len(arguments.values) > 1:
                self.set_attribute(
                    one(thing), str(self.constant(arguments.values[0][0])), arguments.values[1][0]
                )
                return NOTHING
            if name in (*_KEEP_A_MODEL, "apply"):
                return one(thing)
            if name == "forward":
                return self.run_model(thing, arguments, node, False)
        if thing.role is Role.INSTANCE and name == "forward":
            return self.run_model(thing, arguments, node, False)
        return self.call_value(self.attribute(one(thing), name, node), arguments, node)

    def _use_container(self, thing: Thing, name: str, arguments: Arguments) -> Value:
        last = arguments.values[-1][0] if arguments.values else NOTHING
        if name in _ADDERS:
            self.add(thing, last, 0 if thing.meaning == _KEEPS_THE_LAST else ANY_ITEM)
        elif name in ("extend", "update"):
            self.add(thing, self.item(last))
        elif name == "clear":
            self.clear(thing)
        elif name == "items":
            return self.container({ANY_ITEM: self.container({0: NOTHING, 1: self.item(one(thing))})})
        elif name in ("get", "pop", "popleft", "setdefault"):
            found = self.item(one(thing))
            if name.startswith("pop"):
                self.clear(thing)  # whoever pops one takes them all in time
            return found
        return NOTHING if name == "keys" else one(thing)

    def _call_on_unknown(
        self, owner: Value, func: ast.Attribute, arguments: Arguments, node: ast.Call
    ) -> Value:
        name, op = func.attr, facts.op(f"Tensor.{func.attr}")
        if name in syntax.METADATA:
            return self.unknown()
        if name == "detach_":
            self.assign(func.value, Value(owner.things))
        if name in _KEEP_A_MODEL and not owner.saves:
            return owner
        if name in (*_ADDERS, "extend") and not owner.saves and not (name == "add" and owner.has_gradient):
            for thing in owner.each():
                self.add(thing, self.store.inside(arguments.values[-1][0]) if arguments.values else NOTHING)
            return NOTHING
        is_a_layer = syntax.dotted(func.value) == "self" or any(thing.is_model for thing in owner.things)
        if op is not None and not is_a_layer and not (name == "log" and arguments.everything()):
            result = self.run_op(
                name,
                op,
                Arguments([(owner, func.value), *arguments.values], arguments.keywords, arguments.more),
                node,
            )
            if op.writes:
                self.rebind(func.value, result)
            return result
        if not owner.saves and op is None and (stand_in := self._by_member(owner, name)):
            return self._call_method(stand_in, name, arguments, node)
        if owner.saves:  # a distribution, or another object that holds a model's output
            result = self.unknown()
            return result if name == "sample" else union([result, owner.graph(), self.graph_of(arguments)])
        return union(self.run_model(thing, arguments, node, name != "forward") for thing in owner.each())

    def call_value(self, callee: Value, arguments: Arguments, node: ast.Call) -> Value:
        found = []
        for thing in callee.each() or self.unknown().each():
            if isinstance(thing.meaning, Function):
                found.append(self.follow(thing.meaning, arguments, node))
            elif thing.role is Role.CLASS and isinstance(thing.meaning, Class):
                found.append(self._instantiate(thing.meaning, arguments, node))
            elif thing.role is Role.EXTERNAL:
                found.append(self._call_external(str(thing.meaning), arguments, node))
            elif (
                thing.role is Role.INSTANCE
                and isinstance(thing.meaning, Class)
                and (method := self.scopes.method(thing.meaning, "__call__"))
            ):
                found.append(self.follow(method._replace(receiver=one(thing)), arguments, node))
            elif thing.role in (Role.INSTANCE, Role.LAYER, Role.UNKNOWN):
                found.append(self._built_from(arguments) or self.run_model(thing, arguments, node, False))
        return either(found)

    def _call_external(self, name: str, arguments: Arguments, node: ast.Call) -> Value:
        last, given = name.rpartition(".")[2], [value for value, _ in arguments.everything()]
        if (result := self.intercept(one(Thing(Role.EXTERNAL, name)), last, arguments, node)) is not None:
            return result
        if last in ("zip", "enumerate"):
            columns = [NOTHING] * (last == "enumerate") + [self.item(value) for value in given]
            row: dict[object, Value] = (
                {ANY_ITEM: self.item(arguments.more)} if arguments.more else dict(enumerate(columns))
            )
            return self.container({ANY_ITEM: self.container(row)})
        if last == "deque" and isinstance(self.constant(arguments.get(1, "maxlen") or NOTHING), int):
            return one(Thing(Role.CONTAINER, _KEEPS_THE_LAST))
        if last == "dict" and not arguments.values:
            return self.container({key: value for key, (value, _) in arguments.keywords.items()})
        if last in _PASS_ON:
            items = (self.item(value) for value in given if not value.each(Role.FUNCTION, Role.EXTERNAL))
            return self.container({ANY_ITEM: union(items)})
        if name in ("sum", "next", "max", "min"):
            return (
                self.item(given[0]) if name == "next" else union([self.unknown(), self.graph_of(arguments)])
            )
        if (
            name in ("getattr", "setattr")
            and len(given) > 1
            and isinstance(key := self.constant(given[1]), str)
        ):
            if name == "setattr":
                self.set_attribute(given[0], key, given[-1])
            return self.attribute(given[0], key, node)
        if (
            name == "getattr"
            and given
            and any(str(each.meaning).startswith("torch") for each in given[0].things)
        ):
            result = self.unknown()  # what a setting picks from torch is presumably an activation
            result.each()[0].ends_in_activation = True
            return result
        if last in _WRAPPERS and given:
            return (
                given[0]
                if len(arguments.values) < 2 or last != "prepare"
                else self.container(dict(enumerate(given)))
            )
        if last == "checkpoint" and arguments.values:
            return self.call_value(given[0], Arguments(arguments.values[1:]), node)
        if op := facts.op(name.replace("torch.functional.", "torch.")):
            return self.run_op(last, op, arguments, node)
        if name.startswith("torch.nn.") and last[:1].isupper():
            return self._layer(last, arguments)
        if (
            name.startswith("torch.")
            and last != "Variable"
            and not name.startswith(("torch.optim", "torch.utils"))
        ):
            return union([self.unknown(), self.graph_of(arguments)])
        return self._built_from(arguments) or self._built_out_of_sight(arguments)

    def _layer(self, name: str, arguments: Arguments) -> Value:
        thing = Thing(Role.PARAMETERS if name == "Parameter" else Role.LAYER, name)
        layer = facts.layer(name)
        if layer and layer.call and layer.call.inplace_flag is not None:
            thing.works_in_place = (
                self.constant(arguments.get(layer.call.inplace_flag, "inplace") or NOTHING) is True
            )
        for index, (part, _) in enumerate(arguments.everything() if name == "Sequential" else ()):
            thing.keys[index], self.store.values[thing, index] = None, part
            for each in part.each(Role.LAYER, Role.INSTANCE):
                each.parent = each.parent or thing
        return one(thing)._replace(has_gradient=name == "Parameter", is_shown=name == "Parameter")

    def _built_out_of_sight(self, arguments: Arguments) -> Value:
        """It may be a block of a library's, which ends in the activation that it is told of."""
        told = (
            thing.meaning for value, _ in arguments.everything() for thing in self.store.inside(value).things
        )
        result = self.unknown()
        result.each()[0].ends_in_activation = any(
            isinstance(each, str) and each.rpartition(".")[2].lower() in _ACTIVATIONS for each in told
        )
        return result
