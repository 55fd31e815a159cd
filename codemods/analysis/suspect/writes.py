"""Writes: one is suspect if it may reach what an op or a layer saved for a result that lives on."""

from __future__ import annotations

import ast
from dataclasses import replace

from autograd_fix import facts
from autograd_fix.analysis import limits
from autograd_fix.analysis.index import hints, syntax
from autograd_fix.analysis.index.program import Program
from autograd_fix.analysis.index.source_files import Definition, Unit
from autograd_fix.analysis.index.syntax import Located
from autograd_fix.analysis.suspect.calls import Follower
from autograd_fix.analysis.suspect.inlining import Arguments, Operand
from autograd_fix.analysis.suspect.scopes import Class, Function
from autograd_fix.analysis.suspect.suspicion import Suspicion
from autograd_fix.analysis.suspect.values import (
    NOTHING,
    Call,
    Event,
    Role,
    Thing,
    Value,
    one,
    spoilt_by,
    union,
)
from autograd_fix.findings import Doubt
from autograd_fix.rules import Rule


def suspicions(program: Program, unit: Unit, writers: set[Unit]) -> list[Suspicion]:
    """`writers` are the functions with the writes in question, and their callers."""
    walk = _Writes(program, unit, writers)
    if unit.function is None:
        walk.run_body(unit.body)
    else:
        function, results = walk.root(unit), []

        def call(_: int) -> bool:
            results.append(walk.follow(function, Arguments(more=NOTHING), function.node))
            return True

        # State that a `forward` keeps is presumably for the next step of a sequence, before the backward.
        if unit.function.name == "forward" and walk.keeps_state(function):
            walk.repeat(unit.function, (2, 2), call)
        else:
            call(0)
        walk.hand_out(union(results))
    return list(walk.found.values())


class _Writes(Follower):
    DEPTH, REPETITIONS = limits.HELPER_DEPTH, (2, 2)

    def __init__(self, program: Program, unit: Unit, writers: set[Unit]) -> None:
        super().__init__(program, unit.module)
        self._writers = writers
        self.found: dict[ast.AST, Suspicion] = {}
        self._writes: list[tuple[Event, frozenset[Thing], int]] = []
        """Each with its target, and the number of saves before it."""
        self._rows: dict[Thing, tuple[Call, frozenset[Thing]]] = {}
        self._masks: set[Thing] = set()

    def keeps_state(self, method: Function) -> bool:
        methods = method.module.members(method.owner.node).definitions.values() if method.owner else ()
        return any(
            method.module.effects(each).written_attributes for each in methods if isinstance(each, Definition)
        )

    def leads_on(self, function: Function) -> bool:
        return function.module.unit_at(function.node.lineno) in self._writers

    def is_view(self, index: ast.expr) -> bool:
        """Not with a mask, a list, or what has a length. A 0-d tensor gives a view, as a number does."""
        measured = {
            syntax.dotted(use.call.args[0])
            for use in self.frame.module.calls("len")
            if use.call
            and use.call.args
            and self.frame.module.unit_at(use.call.lineno) == self.frame.module.unit_at(index.lineno)
        }
        return not any(
            isinstance(part, ast.List)
            or syntax.looks_like_mask(part)
            or (
                isinstance(part, ast.Name)
                and (part.id in measured or not self._masks.isdisjoint(self.load(part.id).things))
            )
            for part in getattr(index, "elts", [index])
        )

    def element(self, items: Value, expression: ast.expr, number: int) -> Value:
        found = super().element(items, expression, number)
        is_zipped = isinstance(expression, ast.Call) and syntax.last_name(expression) in ("zip", "enumerate")
        for source in expression.args if isinstance(expression, ast.Call) and is_zipped else [expression]:
            whole = self.load(source.id) if isinstance(source, ast.Name) else NOTHING
            if whole.has_gradient and not whole.each(Role.CONTAINER):
                rows = whole.things if is_zipped else found.things
                self._rows.update(dict.fromkeys(rows, (self.place(source), whole.things)))
        return found

    def call_value(self, callee: Value, arguments: Arguments, node: ast.Call) -> Value:
        first_save = len(self.saves)
        result = super().call_value(callee, arguments, node)
        returns_an_input = any(
            not result.things.isdisjoint(value.things) for value, _ in arguments.everything()
        )
        for save in self.saves[first_save:]:
            if save.place.node is node:
                save.returns_an_input |= returns_an_input
        return result

    def run_op(
        self,
        name: str,
        op: facts.Op,
        arguments: Arguments,
        node: Located,
        weights: bool = False,
        works_in_place: bool = False,
    ) -> Value:
        operands = dict(enumerate(arguments.values))
        operands |= {op.position(key) or -3: operand for key, operand in arguments.keywords.items()}
        operands = {at: (self.store.inside(value), each) for at, (value, each) in operands.items()}
        form, first = (
            _form(op, operands),
            operands.get(op.aliased[0] if op.aliased else 0, (NOTHING, None))[0],
        )
        for variant in op.variants:
            if (given := operands.get(op.position(variant.option) or -3)) and self.constant(
                given[0]
            ) == variant.value is not None:
                form = replace(form, saves=variant.saves)
        flag = operands.get(op.inplace_flag) if op.inplace_flag is not None else None
        if works_in_place or (flag and self.constant(flag[0]) is True):
            form, works_in_place = replace(form, saves=op.inplace_saves), True
        flowing = union(
            value for at, (value, _) in operands.items() if at in form.flows or len(op.params) <= at
        )
        has_result = (
            bool(form.differentiable_outputs) and (op.dtype or "f")[0] not in "iu" and op.dtype != "bool"
        )
        graph = flowing.graph() if self.is_recording and has_result and op.aliasing != "detach" else NOTHING
        graph = graph._replace(has_gradient=True, is_shown=True) if weights and self.is_recording else graph
        is_shared = (
            op.aliasing != "fresh"
            and not op.allocates
            and name != "einsum"
            and "dropout" not in name.lower()
            and op.dtype is None
        )
        things = (
            frozenset(first.each(Role.UNKNOWN))
            if is_shared or works_in_place or name == "float"
            else self.unknown().things
        )
        if op.dtype == "bool" or name in ("where", "nonzero", "arange", "randperm", "argsort", "topk"):
            self._masks.update(things)
        saved = 0
        for kept, needing in form.saves if graph.has_gradient else ():
            if kept in operands and any(_needs_gradient(operands, each, weights) for each in needing):
                saved |= self._save(operands[kept], name, node, graph)
        result = graph._replace(things=things, saves=graph.saves | saved)
        if (
            op.writes
            and not op.reshapes
            and op.tracked
            and (target := operands.get(0))
            and target[1] is not None
        ):
            result = self.write(first, result, node, target[1])._replace(things=first.things)
        if graph.has_gradient and any(kept == facts.RESULT for kept, _ in form.saves):
            result = self._save_result(result, name, node)
        return result

    def _save(
        self, operand: Operand, name: str, node: Located, graph: Value, is_presumed: bool = False
    ) -> int:
        value, expression = operand
        if not (things := frozenset(value.each(Role.UNKNOWN))):
            return 0
        save = self.save(things, node, graph.saves)
        save.op, save.is_presumed = name, is_presumed
        save.expression = expression if len(things) == len(value.things) else None
        return save.bit

    def _save_result(self, result: Value, name: str, node: Located, is_presumed: bool = False) -> Value:
        save = self.save(result.things, node, result.saves)
        save.op, save.is_result, save.is_presumed = name, True, is_presumed
        save.expression = node if isinstance(node, ast.expr) else None
        return result._replace(saves=result.saves | save.bit)

    def run_model(self, model: Thing, arguments: Arguments, node: ast.Call, is_method: bool) -> Value:
        name = ast.unparse(node.func)
        if isinstance(model.meaning, Class) and (forward := self.scopes.method(model.meaning, "forward")):
            return self.follow(forward._replace(receiver=one(model)), arguments, node)
        if model.meaning == "Sequential":
            value = arguments.get(0, "input") or NOTHING
            for key in list(model.keys):
                value = self.call_value(
                    self.store.values.get((model, key), NOTHING), Arguments([(value, None)]), node
                )
            return value
        if (layer := facts.layer(str(model.meaning))) is not None and layer.call is not None:
            if model.works_in_place and arguments.values:
                given, expression = arguments.values[0]
                written = self.write(given, NOTHING, node, expression or node)
                arguments = Arguments([(written, expression)])
            return self.run_op(
                f"nn.{model.meaning}", layer.call, arguments, node, layer.has_weights, model.works_in_place
            )
        if self.is_constructing:
            result = self._built_out_of_sight(arguments)
            is_bare = (
                not arguments.values and arguments.more is None and set(arguments.keywords) <= {"inplace"}
            )
            result.each()[0].ends_in_activation |= is_bare  # a layer with weights needs sizes
            return result
        graph = self.graph_of(arguments)
        is_layer = not is_method and any(each.is_model for each in model.lineage())
        if not self.is_recording or not (graph.has_gradient or (is_layer and arguments.everything())):
            return self.unknown()
        result = union([self.unknown(), graph, Value(has_gradient=True, is_shown=is_layer)])
        if model.ends_in_activation and hints.may_be_activation(syntax.last_name(node)):
            return self._save_result(result, name, node, is_presumed=True)
        for value, expression in arguments.everything():
            # A method may keep the very tensor that it is given, as the capture of a CUDA graph does.
            bit = self._save((value, None if is_method else expression), name, node, graph, is_presumed=True)
            result = result._replace(saves=result.saves | bit)
        return result

    def intercept(self, owner: Value, name: str, arguments: Arguments, node: ast.Call) -> Value | None:
        if name != "backward" or not owner.saves:
            return None
        self._report(owner, self.place(node))
        self.store.spoil(
            Event(self.place(node), self.tests, self.iteration, self.loops, frees=True), owner.saves
        )
        return NOTHING

    def write(self, target: Value, written: Value, node: Located, expression: ast.expr) -> Value:
        after, things = union([target, written.graph()]), frozenset(target.each(Role.UNKNOWN))
        if not things or self.is_constructing:
            return after
        event, saves = self.event(node), 0
        event.target = expression
        self.events += 1
        for thing in things:
            saves |= thing.saves
        self._writes.append((event, things, len(self.saves)))
        self.store.spoil(event, saves)
        return spoilt_by(after, event, saves)

    def hand_out(self, result: Value) -> None:
        """What the function returns will meet a backward."""
        returned = self.store.inside(result)
        self._report(returned, None)
        others = [
            self.store.inside(self.item(result, key))
            for each in result.each(Role.CONTAINER)
            for key in each.keys
        ]
        for event, things, count in self._writes:
            given = {each for each in things if each.is_given} & returned.things
            later = union(each for each in others if things.isdisjoint(each.things)).saves >> count << count
            saves = [
                save
                for save in self.saves_in(later)
                if not (save.is_presumed or given.isdisjoint(save.things))
            ]
            if saves:  # state that is updated and handed back, for the next call to write again
                self.found.setdefault(
                    event.place.node,
                    Suspicion(Rule.SAVED_TENSOR_OVERWRITTEN, Doubt.STATE, event, saves),
                )
            for loop, whole in (self._rows[each] for each in things if each in self._rows):
                if isinstance(event.place.node, ast.Call) and not whole.isdisjoint(returned.things):
                    self.found.setdefault(
                        event.place.node,
                        Suspicion(Rule.SHARED_VIEW_WRITTEN, Doubt.ITEMS, event, [], rows_of=loop),
                    )

    def _report(self, value: Value, backward: Call | None) -> None:
        freed = 0
        for event, bits in value.spoilt:
            freed |= bits if event.frees else 0
        for event, bits in sorted(value.spoilt, key=lambda pair: (pair[0].iteration, pair[1])):
            if not event.frees and (saves := self.saves_in(bits & ~freed)):
                is_slice = isinstance(event.place.node, ast.stmt) and any(
                    isinstance(each, ast.Subscript) for each in getattr(event.place.node, "targets", ())
                )
                is_in_loop = is_slice and any(save.loop for save in saves)
                rule = Rule.SLICE_OVERWRITTEN_IN_LOOP if is_in_loop else Rule.SAVED_TENSOR_OVERWRITTEN
                doubt = Doubt.LAYER if all(save.is_presumed for save in saves) else Doubt.VIEW
                if event.loops and isinstance(event.loops[0].node, Definition):
                    is_next_call = all(save.iteration[:1] != event.iteration[:1] for save in saves)
                    doubt = Doubt.STATE if is_next_call else doubt
                known = self.found.setdefault(event.place.node, Suspicion(rule, doubt, event, [], backward))
                known.saves += [
                    save
                    for save in saves
                    if all(
                        save.place.node is not each.place.node or save.expression is not each.expression
                        for each in known.saves
                    )
                ]


def _form(op: facts.Op, operands: dict[int, Operand]) -> facts.Form:
    """The first whose tensors are given, and are no constants."""

    def fits(form: facts.Form) -> bool:
        required = form.requires is None or op.position(form.requires) in operands
        others = (operands.get(at, (NOTHING,))[0] for at in form.tensors if at)
        is_dim = form.requires == "dim" and len(form.tensors) > 1
        return required and all(
            value.has_gradient if is_dim else value.each(Role.UNKNOWN, Role.PARAMETERS) for value in others
        )

    return next(filter(fits, op.forms), op.forms[-1])


def _needs_gradient(operands: dict[int, Operand], position: int, weights: bool) -> bool:
    return (
        weights if position == facts.WEIGHT else position in operands and operands[position][0].has_gradient
    )
